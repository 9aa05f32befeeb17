{{- /* Brokers store nothing, but their names must last: Kafka's ids, cordons and certificates go by them. */}}
{{- range $role := include "geminga.roles" . | splitList " " }}
{{- $it := dict "root" $ "role" $role }}
{{- $own := get $.Values $role }}
{{- $claims := dict }}
{{- with $own.storage }}{{ $_ := set $claims "data" . }}{{ end }}
{{- if dig "journalStorage" "size" "" $own }}{{ $_ := set $claims "journal" $own.journalStorage }}{{ end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "geminga.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "geminga.roleName" $it }}
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- else }}
  {{- /* The count is the autoscaler's. But an upgrade that dropped the field would leave one broker. */}}
  {{- with lookup "apps/v1" "StatefulSet" $.Release.Namespace (include "geminga.roleName" $it) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  # No member of etcd is ready until the others have started. Updates still go one at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ $own.updateStrategy | default "RollingUpdate" }}
  selector:
    matchLabels:
      {{- include "geminga.selector" $it | nindent 6 }}
  template:
    {{- include "geminga.pod" (set $it "claims" $claims) | nindent 4 }}
  {{- with $claims }}
  volumeClaimTemplates:
    {{- range $name, $claim := . }}
    - metadata:
        name: {{ $name }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $claim.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $claim.size }}
    {{- end }}
  {{- end }}
{{- end }}
