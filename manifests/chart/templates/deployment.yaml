apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: etcd-controller
  name: etcd-controller
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd-controller
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
      labels:
        app.kubernetes.io/name: etcd-controller
    spec:
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - args:
        - --launcher-image=$(LAUNCHER_IMAGE)
        - --probe-port=8081
        - --lease-namespace=$(NAMESPACE)
        {{- range .Values.namespaces }}
        - --namespace={{ . }}
        {{- end }}
        {{- with .Values.clusterDomain }}
        - --cluster-domain={{ . }}
        {{- end }}
        {{- with .Values.concurrentRollouts }}
        - --concurrent-rollouts={{ . }}
        {{- end }}
        {{- if .Values.allowExternalIPs }}
        - --allow-external-ips
        {{- end }}
        env:
        - name: LAUNCHER_IMAGE
          value: {{ include "etcd-launcher.image" (list . "launcher") }}
        - name: NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        image: {{ include "etcd-launcher.image" (list . "controller") }}
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
        livenessProbe:
          httpGet:
            path: /livez
            port: probes
          periodSeconds: 10
          timeoutSeconds: 5
        name: controller
        ports:
        - containerPort: 8081
          name: probes
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 2
          timeoutSeconds: 5
        {{- with .Values.resources }}
        resources: {{ toJson . }}
        {{- end }}
        {{- with .Values.securityContext }}
        securityContext: {{ toJson . }}
        {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
      serviceAccountName: etcd-controller
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 15
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 15
      {{- range .Values.tolerations }}
      - {{ toJson . }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
