# For `helm template --show-only templates/restatement.yaml`. Keep it out of a release.
project:
  gateway: production
state:
  host: postgres.data.svc
restatement:
  models: [shop.orders]
  start: "2022-01-01"
  end: "2024-12-31"
  maxConcurrency: 4
  newestFirst: true
