# Where clients ask. Each then connects to the brokers that own its topics, by their own names.
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" (dict "root" . "name" (include "geminga.name" .)) | nindent 2 }}
  {{- with .Values.broker.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "geminga.selector" (dict "root" . "role" "broker") | nindent 4 }}
  ports:
    {{- range $name, $port := include "geminga.clientPorts" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- range $role := include "geminga.roles" . | splitList " " }}
{{- $it := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "geminga.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other to become ready, and a stopping broker to hand over its bundles.
  publishNotReadyAddresses: true
  selector:
    {{- include "geminga.selector" $it | nindent 4 }}
  ports:
    {{- range $name, $port := include "geminga.ports" $it | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- end }}
