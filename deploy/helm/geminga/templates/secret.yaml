{{- if not .Values.nodeTrust.secretName }}
{{- $name := include "geminga.nodeSecretName" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "geminga.metadata" (dict "root" . "name" $name) | nindent 2 }}
data:
  {{- /* An upgrade keeps it, since nodes with different secrets refuse each other. */}}
  node.secret: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "node.secret" (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
