{{/* Names and addresses. A template with a role takes (dict "root" $ "role" ROLE). */}}

{{- define "geminga.name" -}}
{{- $name := ternary .Release.Name (printf "%s-geminga" .Release.Name) (contains "geminga" .Release.Name) -}}
{{- /* A StatefulSet's name must leave room for a revision's hash within a label. */ -}}
{{- if or (gt (len $name) 45) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) -}}
{{- fail (printf "%q cannot start the names of Services and StatefulSets; choose a release name that starts with a letter, has no dot, and keeps this within 45 characters" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "geminga.roles" -}}
{{ if not .Values.externalEtcd.endpoints }}meta {{ end }}bookie broker
{{- end -}}

{{/* The name of a role's StatefulSet, and of its headless Service. */}}
{{- define "geminga.roleName" -}}
{{ include "geminga.name" .root }}-{{ .role }}
{{- end -}}

{{/* What follows a pod's name in its address. */}}
{{- define "geminga.domain" -}}
{{ include "geminga.roleName" . }}.{{ .root.Release.Namespace }}.svc.{{ .root.Values.clusterDomain }}
{{- end -}}

{{/* The name at which clients find the brokers. */}}
{{- define "geminga.host" -}}
{{ include "geminga.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "geminga.metaPeers" -}}
{{- $meta := dict "root" . "role" "meta" -}}
{{- range $i := until (int .Values.meta.replicas) -}}
{{- $pod := printf "%s-%d" (include "geminga.roleName" $meta) $i -}}
{{ if $i }},{{ end }}{{ $pod }}={{ $pod }}.{{ include "geminga.domain" $meta }}:2380
{{- end -}}
{{- end -}}

{{- define "geminga.metadataURL" -}}
{{- $meta := dict "root" . "role" "meta" -}}
{{- if .Values.externalEtcd.endpoints -}}
etcd:{{ join "," .Values.externalEtcd.endpoints }}{{ .Values.externalEtcd.prefix }}
{{- else -}}
etcd://
{{- range $i := until (int .Values.meta.replicas) -}}
{{ if $i }},{{ end }}{{ include "geminga.roleName" $meta }}-{{ $i }}.{{ include "geminga.domain" $meta }}:2379
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The ports that clients use, by name. */}}
{{- define "geminga.clientPorts" -}}
{{- if .Values.tls.secretName -}}
{pulsar-tls: 6651, kafka-tls: 9093, https: 8443}
{{- else -}}
{pulsar: 6650, kafka: 9092, http: 8080}
{{- end -}}
{{- end -}}

{{/* A role's ports. Plain HTTP stays beside TLS, for probes and metrics. */}}
{{- define "geminga.ports" -}}
{{- $ports := dict "meta" (dict "etcd" 2379 "etcd-peer" 2380) "bookie" (dict "bookie" 3181) "broker" (include "geminga.clientPorts" .root | fromYaml) -}}
{{ set (get $ports .role) "http" 8080 | toYaml }}
{{- end -}}

{{- define "geminga.selector" -}}
app.kubernetes.io/name: geminga
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "geminga.metadata" -}}
name: {{ .name | default (include "geminga.roleName" .) }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "geminga.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
{{- end -}}
