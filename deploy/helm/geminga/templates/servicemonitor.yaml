{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
{{- $metadata := include "geminga.metadata" (dict "root" . "name" (include "geminga.name" .)) | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge $metadata (dict "labels" $monitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "geminga.selector" (dict "root" .) | nindent 6 }}
    # Only the headless Services have this, so no broker is scraped twice.
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: Exists}
  endpoints:
    - port: http
      interval: {{ $monitor.interval }}
      # A series' namespace is a Pulsar namespace, and must not give way to the pod's.
      honorLabels: true
      {{- with $monitor.tokenSecretName }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
{{- end }}
