{{- /* Refuses values that are valid only when taken alone. */ -}}
{{- $v := .Values -}}
{{- $etcd := $v.externalEtcd -}}
{{- $scaling := $v.broker.autoscaling -}}
{{- if not (and $v.image.repository $v.image.tag) -}}
{{- fail "build and push the Dockerfile's image, and name it with image.repository and image.tag" -}}
{{- end -}}
{{- if and $v.auth.clientCertificates.secretName (not $v.tls.secretName) -}}
{{- fail "auth.clientCertificates needs tls.secretName" -}}
{{- end -}}
{{- if ne (empty $v.auth.openid.issuers) (empty $v.auth.openid.audiences) -}}
{{- fail "auth.openid needs both issuers and audiences" -}}
{{- end -}}
{{- if and $v.auth.token.publicKey (not $v.auth.token.secretName) -}}
{{- fail "auth.token.publicKey needs auth.token.secretName" -}}
{{- end -}}
{{- if and (or $etcd.credentialsSecretName $etcd.caSecretName $etcd.certificateSecretName) (not $etcd.endpoints) -}}
{{- fail "the Secrets of externalEtcd need externalEtcd.endpoints" -}}
{{- end -}}
{{- if and $scaling.enabled (gt (int $scaling.minReplicas) (int $scaling.maxReplicas)) -}}
{{- fail "broker.autoscaling.minReplicas must not exceed maxReplicas" -}}
{{- end -}}
{{- if and $scaling.enabled (eq $scaling.metric "cpu") (not (or (dig "resources" "requests" "cpu" "" $v.broker) (dig "resources" "limits" "cpu" "" $v.broker))) -}}
{{- fail "autoscaling by cpu needs broker.resources.requests.cpu" -}}
{{- end -}}
