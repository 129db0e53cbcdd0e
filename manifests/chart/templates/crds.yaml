{{- /* In crds/, Helm would never upgrade them. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
---
{{ .Files.Get "files/user-roles.yaml" }}
---
{{ .Files.Get "files/deletion-protection.yaml" }}
{{- end }}
