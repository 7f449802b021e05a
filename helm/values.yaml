# An image with mesh and your project: the Dockerfile's `project` target.
image:
  repository: mesh
  tag: "" # The chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: []

project:
  path: /project
  # Mounted at `path`, if the image has no project. Only config.yaml is needed.
  configMap: ""
  # Required: the gateway in config.yaml.
  gateway: ""
  environment: prod

# Overrides these keys of the gateway's state_connection. Workers never get it.
state:
  type: postgres
  host: "" # Required
  port: 5432
  database: mesh
  user: mesh
  sslmode: verify-full
  passwordSecret: { name: mesh-state, key: password }
  # A Secret whose ca.crt signed the server's certificate, if no public authority did.
  caSecret: ""

# The token that coordinators show to workers.
tokenSecret: { name: mesh-token, key: token }

tls:
  enabled: true
  # Workers also require a client certificate.
  mutual: true
  # Secrets with tls.crt, tls.key and ca.crt. The workers' names <release>-mesh-workers.<namespace>.svc.
  workerSecret: mesh-worker-tls
  clientSecret: mesh-client-tls
  # If set, cert-manager fills both Secrets, such as { kind: ClusterIssuer, name: internal }.
  issuerRef: {}
  # Must be true to turn TLS off: a service mesh encrypts the traffic.
  networkEncrypts: false

leaseTtl: 30s
batchTimeout: 12h
# A Secret with the Slack-compatible URL that is told of failures.
webhookSecret: { name: "", key: url }

worker:
  replicas: 2
  capacity: 16
  port: 7070
  metricsPort: 9090
  # Statements that outlast it are stopped, and run again on another worker.
  terminationGracePeriodSeconds: 300
  # A Secret of variables for the engine's env_var(...) calls. Only workers get it.
  engineSecret: ""
  serviceAccountName: ""
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  maxUnavailable: 1
  # Needs `metrics`, and an adapter that serves mesh_attended_backlog_batches as an external metric.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    batchesPerWorker: 50

run:
  enabled: true
  # Each model's own cron decides what is due. Runs may overlap.
  schedule: "*/5 * * * *"
  # A run then starts nothing more, and leaves the rest to the next.
  maxDuration: 50m
  # It is then stopped, with its statements.
  activeDeadlineSeconds: 46800

# A Job for one large restatement. See docs/deployment.md.
restatement:
  models: []
  start: ""
  end: ""
  maxConcurrency: 0 # The models' own limits if 0
  newestFirst: false

# Settings of every pod but the workers.
coordinator:
  env: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }

# Serves backlog, lag and totals from state.
metrics:
  enabled: true
  port: 9090
  serviceMonitor: false
  # The rules in alerts.yaml, as a PrometheusRule.
  alerts: false
  # By which the Prometheus operator picks those two.
  labels: {}

ui:
  enabled: false
  port: 8000
  tokenSecret: { name: mesh-ui, key: token }

networkPolicy:
  enabled: true
  # Peers besides this release's own pods that may call workers, such as CI runners.
  coordinators: []
  scrapers:
    - namespaceSelector: {}
  # Peers that may reach the page, such as an ingress controller.
  viewers: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
