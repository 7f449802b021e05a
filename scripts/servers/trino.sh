# Trino, with the catalogs `iceberg`, `hive`, `tpch` and `memory`. Tables are local files.

trino_port=${MESH_TEST_TRINO_PORT:-18080}

install_trino() { conda_forge "$cache/trino/env" trino-server=434; }

configure_trino() {
  local home=$1 plugin
  mkdir -p etc/catalog plugin data
  # Each plugin that is left out makes it start sooner.
  for plugin in iceberg hive tpch memory; do ln -sfn "$home/plugin/$plugin" "plugin/$plugin"; done
  # A test that kills a worker may have to wait out the client timeout.
  printf '%s\n' >etc/config.properties \
    coordinator=true node-scheduler.include-coordinator=true query.max-history=5000 \
    "http-server.http.port=$trino_port" "discovery.uri=http://127.0.0.1:$trino_port" \
    "plugin.dir=$PWD/plugin" http-server.log.enabled=false query.client.timeout=60s
  printf '%s\n' >etc/catalog/iceberg.properties \
    connector.name=iceberg iceberg.catalog.type=TESTING_FILE_METASTORE \
    "hive.metastore.catalog.dir=file://$PWD/warehouse/iceberg"
  printf '%s\n' >etc/catalog/hive.properties \
    connector.name=hive hive.metastore=file hive.security=allow-all \
    "hive.metastore.catalog.dir=file://$PWD/warehouse/hive"
  for plugin in tpch memory; do echo "connector.name=$plugin" >"etc/catalog/$plugin.properties"; done
}

start_trino() {
  local home=$cache/trino/env/opt/trino-server
  install_trino
  mkdir -p "$cache/trino/server" && cd "$cache/trino/server"
  configure_trino "$home"
  detach trino "$cache/trino/env/bin/java" -cp "$home/lib/*" \
    -Xmx4G -XX:+ExitOnOutOfMemoryError -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m \
    -XX:+UseParallelGC -Djdk.attach.allowAttachSelf=true -Duser.timezone=UTC \
    -Dnode.environment=local -Dnode.id=local -Dnode.data-dir="$PWD/data" \
    -Dnode.bind-ip=127.0.0.1 -Dnode.internal-address=127.0.0.1 \
    -Dconfig=etc/config.properties io.trino.server.TrinoServer
  wait_for trino trino_is_ready
}

stop_trino() { stop_detached trino; }

trino_is_ready() {
  need curl "to tell when Trino is ready"
  [[ $(curl --silent --noproxy '*' "http://127.0.0.1:$trino_port/v1/info") == *'"starting":false'* ]]
}
