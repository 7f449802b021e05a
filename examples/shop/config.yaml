gateways:
  local:
    connection:
      type: duckdb
      database: warehouse.db

  # `scripts/cluster` starts this Postgres, and three workers for it.
  cluster:
    connection: &postgres
      type: postgres
      host: 127.0.0.1
      port: {{ env_var('SHOP_POSTGRES_PORT', '15432') }}
      user: mesh
      password: mesh
      database: mesh
      concurrent_tasks: 8
    state_connection: *postgres

default_gateway: local

model_defaults:
  dialect: postgres
  start: 2025-01-01
