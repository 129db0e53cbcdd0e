{{- /* The image of `controller` or `launcher`. Takes the root and that name. */}}
{{- define "etcd-launcher.image" }}
{{- $root := first . }}
{{- $image := $root.Values.image }}
{{- $usual := printf "%s/etcd-%s:%s" $image.registry (last .) ($image.tag | default $root.Chart.AppVersion) }}
{{- index $image (last .) | default $usual | quote }}
{{- end }}

{{- /* A Role, or without a namespace a ClusterRole, and its binding to the controller's account. */}}
{{- define "etcd-launcher.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ pick . "name" "namespace" | toJson }}
rules:
{{- range .rules }}
{{- include (printf "etcd-launcher.rules.%s" .) $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ pick . "name" "namespace" | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, name: etcd-controller, namespace: {{ quote .home }}}
{{- end }}

{{- /* controller/src/manifests/rbac.rs has the same rules, with the reasons for them. */}}
{{- define "etcd-launcher.rules.clusters" }}
  - {apiGroups: [etcdlauncher.io], resources: [etcdclusters, etcdbackupschedules, etcdusers], verbs: [list, watch]}
  - {apiGroups: [etcdlauncher.io], resources: [etcdbackups], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [etcdlauncher.io], resources: [etcdrestores], verbs: [list, watch, patch]}
  - apiGroups: [etcdlauncher.io]
    resources: [etcdclusters/status, etcdbackups/status, etcdbackupschedules/status, etcdrestores/status, etcdusers/status]
    verbs: [update]
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, create, patch, delete]}
{{- end }}

{{- define "etcd-launcher.rules.nodes" }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
{{- end }}

{{- define "etcd-launcher.rules.lease" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [etcd-controller], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- end }}
