image:
  repository: registry.example.com/data/shop
  tag: "2025.03.1"
  pullSecrets: [{ name: registry }]
project:
  gateway: production
  configMap: shop-config
state:
  host: postgres.data.svc
  caSecret: postgres-ca
tls:
  issuerRef: { kind: ClusterIssuer, name: internal }
webhookSecret: { name: slack }
worker:
  engineSecret: trino-credentials
  serviceAccountName: warehouse-writer
  autoscaling: { enabled: true }
metrics:
  serviceMonitor: true
  alerts: true
  labels: { release: prometheus }
ui:
  enabled: true
networkPolicy:
  coordinators:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ci } }
  viewers:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ingress } }
nodeSelector: { pool: batch }
tolerations: [{ key: spot, operator: Exists }]
