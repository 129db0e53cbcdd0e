{{- $home := .Release.Namespace }}
{{- if has $home .Values.namespaces }}
{{- fail "namespaces cannot have the release's own namespace: its users could take the controller's account" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcd-controller
  namespace: {{ quote $home }}
{{- include "etcd-launcher.grant" (dict "name" "etcd-controller-lease" "namespace" $home "home" $home "rules" (list "lease")) }}
{{- range .Values.namespaces }}
{{- include "etcd-launcher.grant" (dict "name" "etcd-controller" "namespace" . "home" $home "rules" (list "clusters")) }}
{{- else }}
{{- include "etcd-launcher.grant" (dict "name" "etcd-controller" "home" $home "rules" (list "clusters" "nodes")) }}
{{- end }}
{{- if and .Values.namespaces .Values.readNodes }}
{{- include "etcd-launcher.grant" (dict "name" (print "etcd-controller-nodes-" $home) "home" $home "rules" (list "nodes")) }}
{{- end }}
