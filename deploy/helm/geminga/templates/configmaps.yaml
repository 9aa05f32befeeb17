{{- range $role := include "geminga.roles" . | splitList " " }}
{{- $it := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "geminga.metadata" $it | nindent 2 }}
data:
  geminga.conf: |
    {{- include "geminga.conf" $it | trim | nindent 4 }}
{{- end }}
