{{/* A role's pod. Besides root and role, it takes claims: its persistent volumes, by name. */}}
{{- define "geminga.pod" -}}
{{- $v := .root.Values -}}
{{- $own := get $v .role -}}
{{- $secrets := include "geminga.secretFiles" . | fromYaml -}}
metadata:
  labels:
    {{- merge (include "geminga.selector" . | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    # Settings are read at the start, so a change must replace the pods.
    checksum/settings: {{ include "geminga.conf" . | sha256sum | quote }}
    {{- with $own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # A Service's variables, such as GEMINGA_META_PORT, would be taken for settings.
  enableServiceLinks: false
  automountServiceAccountToken: false
  {{- with $v.serviceAccount.name }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with $v.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  securityContext:
    {{- toYaml $v.podSecurityContext | nindent 4 }}
  # The hook's 5 s, and the 25 s in which a node hands over, saves and stops.
  terminationGracePeriodSeconds: 40
  {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" "affinity" }}
  {{- with get $own $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if not $own.affinity }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                {{- include "geminga.selector" . | nindent 16 }}
  {{- end }}
  containers:
    - name: geminga
      image: {{ printf "%s:%s" $v.image.repository $v.image.tag | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args:
        - server
        - --roles={{ .role }}
        - --name=$(POD_NAME)
        - --advertise=$(POD_NAME).{{ include "geminga.domain" . }}
        - --config=/etc/geminga/settings/geminga.conf
        {{- if .claims }}
        - --data-dir=/var/lib/geminga/data
        {{- end }}
        {{- if eq .role "meta" }}
        - --meta-peers={{ include "geminga.metaPeers" .root }}
        {{- end }}
        {{- range $own.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        {{- with $v.externalEtcd.credentialsSecretName }}
        - name: GEMINGA_METADATA_STORE_USER
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: username}
        - name: GEMINGA_METADATA_STORE_PASSWORD
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: password}
        {{- end }}
        {{- with $own.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        {{- range $name, $port := include "geminga.ports" . | fromYaml }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
      # A node that waits for others is alive, so only readiness depends on the cluster.
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        # Not minReadySeconds, which neither a disruption budget nor an update of parallel pods waits for.
        initialDelaySeconds: {{ $own.readyDelaySeconds | default 0 }}
        periodSeconds: 3
        timeoutSeconds: 2
      {{- if eq .role "broker" }}
      # The Service stops sending new clients before SIGTERM starts the hand-over.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
      {{- end }}
      resources:
        {{- toYaml $own.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: settings, mountPath: /etc/geminga/settings, readOnly: true}
        {{- range $dir, $_ := $secrets }}
        - {name: secret-{{ $dir }}, mountPath: /etc/geminga/secrets/{{ $dir }}, readOnly: true}
        {{- end }}
        {{- if .claims }}
        - {name: data, mountPath: /var/lib/geminga}
        {{- end }}
        {{- if .claims.journal }}
        - {name: journal, mountPath: /var/lib/geminga-journal}
        {{- end }}
        {{- with $own.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: settings
      configMap:
        name: {{ include "geminga.roleName" . }}
    {{- range $dir, $source := $secrets }}
    - name: secret-{{ $dir }}
      secret:
        secretName: {{ quote $source.secret }}
        items:
          {{- range $key, $_ := $source.keys }}
          - {key: {{ $key }}, path: {{ $key }}}
          {{- end }}
    {{- end }}
    {{- with $own.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
