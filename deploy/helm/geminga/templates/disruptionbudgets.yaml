{{- range $role := include "geminga.roles" . | splitList " " }}
{{- $it := dict "root" $ "role" $role }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "geminga.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "geminga.selector" $it | nindent 6 }}
{{- end }}
