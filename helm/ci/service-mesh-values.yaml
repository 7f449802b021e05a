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
  # Any other kind of sidecar keeps a Job from ending.
  config.alpha.linkerd.io/proxy-enable-native-sidecar: "true"
