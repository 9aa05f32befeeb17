# docs/install.md explains the chart. Secrets are named here, and never written here.

image:
  # Where you pushed the image of the Dockerfile. Both are required.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

clusterDomain: cluster.local

# Settings of every node, under their names in docs/settings.md. Each role has its own as well.
settings:
  # Longer than a pod takes to restart, so that repair does not copy a bookie that is coming back.
  lostBookieRecoveryDelay: 180

serviceAccount:
  # An existing account, such as one with rights to the bucket of tiered storage.
  name: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

nodeTrust:
  # A Secret with the key node.secret, of at least 32 random characters. Without one, the chart makes it
  # once. Name one if manifests come from `helm template`, as in Argo CD, or each render would make another.
  # To name one later, give it another name than the chart's and the same content, or new pods refuse the old.
  secretName: ""

# Any of these four turns on authentication and authorization.
auth:
  superUserRoles: [admin]
  token:
    # A Secret with the key secret.key, or with publicKey, public.key.
    secretName: ""
    publicKey: false
  basic:
    # A Secret with the key htpasswd.
    secretName: ""
  openid:
    issuers: []
    audiences: []
  clientCertificates:
    # A Secret with the key ca.crt, the authority of clients' certificates. It needs tls.
    secretName: ""

tls:
  # A Secret with tls.crt and tls.key. It moves clients to the ports 6651, 9093 and 8443.
  secretName: ""

# With endpoints, there are no meta pods.
externalEtcd:
  # Such as https://etcd-0.etcd:2379
  endpoints: []
  prefix: /geminga
  # A Secret with the keys username and password.
  credentialsSecretName: ""
  # A Secret with the key ca.crt. Without it, https trusts the system's authorities.
  caSecretName: ""
  # A Secret with tls.crt and tls.key, if etcd asks for a certificate.
  certificateSecretName: ""

meta:
  # Before lowering this, run `geminga meta remove` for each member that goes.
  replicas: 3
  storage: {size: 8Gi, className: ""}
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1Gi}
  # Every role takes the keys from here on.
  # A pod is not ready for this long after it starts, so an update or a drain does not yet take the next.
  # It is time for the pod's new address to reach the caches of DNS.
  readyDelaySeconds: 30
  updateStrategy: RollingUpdate
  settings: {}
  # These may use $(POD_NAME), and the variables of extraEnv.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  # If empty, the pods of a role prefer different machines.
  affinity: {}

bookie:
  # Before lowering this, run `geminga bookies decommission` for each bookie that goes.
  replicas: 3
  storage: {size: 50Gi, className: ""}
  # With a size, the journal has a volume of its own. Choose before the first start.
  journalStorage: {size: "", className: ""}
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  # Time for repair as well. To wait for it yourself, set updateStrategy to OnDelete.
  readyDelaySeconds: 60

broker:
  replicas: 3
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
  readyDelaySeconds: 30
  service:
    annotations: {}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # cpu needs only the metrics server. capacity follows the leader's own count of the brokers
    # that are needed, and needs an adapter that serves geminga_capacity_needed_nodes as an external metric.
    metric: cpu
    targetCPUUtilization: 70

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # A Secret with the key token, if authenticateMetricsEndpoint is on.
  tokenSecretName: ""
