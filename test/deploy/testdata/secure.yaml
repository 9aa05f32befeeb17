# Every value that names a Secret, on few pods.
nodeTrust: {secretName: nodes}
tls: {secretName: server}
auth:
  token: {secretName: tokens}
  basic: {secretName: passwords}
  clientCertificates: {secretName: clients}
externalEtcd:
  endpoints: ["https://10.77.0.1:2379"]
  prefix: /production
  credentialsSecretName: etcd-user
  caSecretName: etcd
  certificateSecretName: etcd
settings:
  maxMessageSize: 10485760
  majorCompactionThreshold: 0.25
  brokerDeduplicationEnabled: true
bookie:
  replicas: 1
  journalStorage: {size: 4Gi}
broker:
  autoscaling: {enabled: true, minReplicas: 2, metric: capacity}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
