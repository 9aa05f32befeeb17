{{/* What a role's nodes are told: their settings, and the Secrets that those name. */}}

{{- define "geminga.nodeSecretName" -}}
{{ .Values.nodeTrust.secretName | default (printf "%s-nodes" (include "geminga.name" .)) }}
{{- end -}}

{{- define "geminga.authProviders" -}}
{{- $auth := .Values.auth -}}
{{- list (and $auth.token.secretName "token") (and $auth.basic.secretName "basic") (and $auth.openid.issuers "openid") (and $auth.clientCertificates.secretName "tls") | compact | join "," -}}
{{- end -}}

{{/* By directory under /etc/geminga/secrets: a Secret, and for each key the setting that takes its path. */}}
{{- define "geminga.secretFiles" -}}
{{- $v := .root.Values -}}
nodes: {secret: {{ include "geminga.nodeSecretName" .root | quote }}, keys: {node.secret: nodeSecretFilePath}}
{{- with $v.auth.token.secretName }}
token: {secret: {{ quote . }}, keys: {{ ternary "{public.key: tokenPublicKey}" "{secret.key: tokenSecretKey}" $v.auth.token.publicKey }}}
{{- end }}
{{- with $v.auth.basic.secretName }}
basic: {secret: {{ quote . }}, keys: {htpasswd: basicAuthConf}}
{{- end }}
{{- with $v.auth.clientCertificates.secretName }}
clients: {secret: {{ quote . }}, keys: {ca.crt: tlsTrustCertsFilePath}}
{{- end }}
{{- with $v.tls.secretName }}
tls: {secret: {{ quote . }}, keys: {tls.crt: tlsCertificateFilePath, tls.key: tlsKeyFilePath}}
{{- end }}
{{- with $v.externalEtcd.caSecretName }}
etcd-ca: {secret: {{ quote . }}, keys: {ca.crt: metadataStoreTlsTrustCertsFilePath}}
{{- end }}
{{- with $v.externalEtcd.certificateSecretName }}
etcd: {secret: {{ quote . }}, keys: {tls.crt: metadataStoreTlsCertificateFilePath, tls.key: metadataStoreTlsKeyFilePath}}
{{- end }}
{{- end -}}

{{/* The settings that follow from the chart's other values. A user's may not contradict them. */}}
{{- define "geminga.fixedSettings" -}}
{{- $v := .root.Values -}}
bindAddress: 0.0.0.0
webServicePort: 8080
metaPort: 2379
metaPeerPort: 2380
bookiePort: 3181
{{- if $v.tls.secretName }}
brokerServicePort: ""
kafkaPort: ""
brokerServicePortTls: 6651
kafkaPortTls: 9093
webServicePortTls: 8443
{{- else }}
brokerServicePort: 6650
kafkaPort: 9092
{{- end }}
metadataStoreUrl: {{ include "geminga.metadataURL" .root | quote }}
{{- if and (eq .role "bookie") (dig "journalStorage" "size" "" $v.bookie) }}
journalDirectories: /var/lib/geminga-journal/journal
{{- end }}
{{- with include "geminga.authProviders" .root }}
authenticationEnabled: true
authenticationProviders: {{ . }}
authorizationEnabled: true
superUserRoles: {{ join "," $v.auth.superUserRoles | quote }}
{{- end }}
{{- with $v.auth.openid.issuers }}
openIDAllowedTokenIssuers: {{ join "," . | quote }}
openIDAllowedAudiences: {{ join "," $v.auth.openid.audiences | quote }}
{{- end }}
{{- range $dir, $source := include "geminga.secretFiles" . | fromYaml }}
{{- range $key, $setting := $source.keys }}
{{ $setting }}: /etc/geminga/secrets/{{ $dir }}/{{ $key }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The settings that a user's may replace. */}}
{{- define "geminga.defaultSettings" -}}
{{- $name := include "geminga.name" . -}}
clusterName: {{ $name | quote }}
httpAllowedHosts: {{ $name }},{{ $name }}.{{ .Release.Namespace }},{{ $name }}.{{ .Release.Namespace }}.svc,{{ include "geminga.host" . }}
{{- if lt (int .Values.bookie.replicas) 3 }}
managedLedgerDefaultEnsembleSize: {{ .Values.bookie.replicas }}
managedLedgerDefaultWriteQuorum: {{ .Values.bookie.replicas }}
managedLedgerDefaultAckQuorum: {{ .Values.bookie.replicas }}
{{- end }}
{{- end -}}

{{/* geminga ignores case and separators in a key. */}}
{{- define "geminga.foldKey" -}}
{{ regexReplaceAll "[-_.]" (lower .) "" }}
{{- end -}}

{{/* A role's file of settings, in which a later line overrides an earlier one. */}}
{{- define "geminga.conf" -}}
{{- $fixed := include "geminga.fixedSettings" . | fromYaml -}}
{{- $given := list (.root.Values.settings | default dict) ((get .root.Values .role).settings | default dict) -}}
{{- $taken := list "advertisedaddress" -}}
{{- range $key, $_ := $fixed -}}
{{- $taken = append $taken (include "geminga.foldKey" $key) -}}
{{- end -}}
{{- range $settings := $given -}}
{{- range $key, $_ := $settings -}}
{{- if has (include "geminga.foldKey" $key) $taken -}}
{{- fail (printf "the chart sets %s from its other values; leave it out of settings" $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $settings := concat (list (include "geminga.defaultSettings" .root | fromYaml)) $given (list $fixed) -}}
{{- range $key, $value := $settings -}}
{{- /* YAML's numbers are floats, which only toJson writes with no exponent. */ -}}
{{ $key }}={{ if kindIs "string" $value }}{{ replace "\\" "\\\\" $value }}{{ else }}{{ toJson $value }}{{ end }}
{{ end -}}
{{- end -}}
{{- end -}}
