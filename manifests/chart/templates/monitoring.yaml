{{- $labels := .Values.monitoring.labels | default dict }}
{{- if .Values.monitoring.podMonitors }}
{{- range .Files.Get "files/pod-monitors.yaml" | splitList "\n---\n" }}
{{- $monitor := fromYaml . }}
{{- $_ := set $monitor.metadata "namespace" $.Release.Namespace }}
{{- with $labels }}
{{- $_ = set $monitor.metadata "labels" . }}
{{- end }}
{{- if and $.Values.namespaces $monitor.spec.namespaceSelector }}
{{- $_ = set $monitor.spec "namespaceSelector" (dict "matchNames" $.Values.namespaces) }}
{{- end }}
---
{{ toYaml $monitor }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcd-launcher
  namespace: {{ quote .Release.Namespace }}
  {{- with $labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  {{- .Files.Get "files/rules.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: etcd-launcher-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  etcd-launcher.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
