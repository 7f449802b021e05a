# For a data project's own repository, as .github/workflows/mesh.yaml.
# A pull request is checked and built in an environment of its own. A merge deploys to prod, and reuses
# the tables that the pull request built.
name: mesh

on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
  push:
    branches: [main]

concurrency: mesh-${{ github.event.number || github.ref }}

env:
  MESH_GATEWAY: production
  ENVIRONMENT: pr_${{ github.event.number }}
  SQLMESH__GATEWAYS__PRODUCTION__STATE_CONNECTION__PASSWORD: ${{ secrets.MESH_STATE_PASSWORD }}
  # The engine's credentials stay with the workers.
  MESH_WORKERS: ${{ vars.MESH_WORKERS }}
  MESH_TOKEN: ${{ secrets.MESH_TOKEN }}
  MESH_TLS_CA: /etc/mesh/tls/ca.crt
  MESH_TLS_CERT: /etc/mesh/tls/tls.crt
  MESH_TLS_KEY: /etc/mesh/tls/tls.key

jobs:
  mesh:
    # A runner in the cluster, with the client Secret mounted and `mesh` on its PATH.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4

      - name: Check and build the pull request
        if: github.event_name == 'pull_request' && github.event.action != 'closed'
        run: |
          mesh format --check
          mesh test
          mesh plan "$ENVIRONMENT" --auto-apply --no-prompts

      - name: Remove its environment
        if: github.event.action == 'closed'
        run: |
          if mesh environments | grep --quiet "^$ENVIRONMENT "; then mesh invalidate "$ENVIRONMENT"; fi

      - name: Deploy
        if: github.event_name == 'push'
        run: mesh plan --auto-apply --no-prompts
