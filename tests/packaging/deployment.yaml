apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcd-controller
  namespace: platform
  labels: {app.kubernetes.io/name: etcd-controller}
spec:
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: etcd-controller}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etcd-controller}
      annotations: {note: "a: {{ b }}\n#c"}
    spec:
      serviceAccountName: etcd-controller
      enableServiceLinks: false
      imagePullSecrets: [{name: registry-key}]
      securityContext: {runAsNonRoot: true, runAsUser: 1000680000, seccompProfile: {type: RuntimeDefault}}
      nodeSelector: {system: "true"}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone}]
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
        - {key: dedicated, operator: Exists}
      containers:
        - name: controller
          image: example.test/team/etcd-controller:2
          imagePullPolicy: Always
          args:
            - --launcher-image=$(LAUNCHER_IMAGE)
            - --probe-port=8081
            - --lease-namespace=$(NAMESPACE)
            - --namespace=apps
            - --namespace=shop
            - --cluster-domain=corp.test
            - --concurrent-rollouts=2
          env:
            - {name: LAUNCHER_IMAGE, value: "example.test/pinned@sha256:0123"}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: probes, containerPort: 8081}]
          readinessProbe: {httpGet: {path: /readyz, port: probes}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: probes}, periodSeconds: 10, timeoutSeconds: 5}
          resources: {requests: {cpu: 1, memory: 64Mi}, limits: {memory: 256Mi}}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, runAsGroup: 0, capabilities: {drop: [ALL]}}
          terminationMessagePolicy: FallbackToLogsOnError
