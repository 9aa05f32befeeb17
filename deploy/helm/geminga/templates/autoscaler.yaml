{{- $scaling := .Values.broker.autoscaling }}
{{- $it := dict "root" . "role" "broker" }}
{{- if $scaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "geminga.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "geminga.roleName" $it }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    {{- if eq $scaling.metric "cpu" }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.targetCPUUtilization }}}
    {{- else }}
    # With a target of 1 for each pod, the metric is the number of pods.
    - type: External
      external:
        metric:
          name: geminga_capacity_needed_nodes
          selector:
            matchLabels:
              role: broker
              service: {{ include "geminga.roleName" $it }}
        target: {type: AverageValue, averageValue: "1"}
    {{- end }}
  # A new broker takes a minute or two to be given its share, and one that leaves moves all of its own.
  behavior:
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
