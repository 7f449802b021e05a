project:
  gateway: production
state:
  host: postgres.data.svc
  sslmode: disable
tls:
  enabled: false
  networkEncrypts: true
podAnnotations:
  linkerd.io/inject: enabled
