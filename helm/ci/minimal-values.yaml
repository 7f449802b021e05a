project:
  gateway: production
state:
  host: postgres.data.svc
worker:
  engineSecret: trino-credentials
