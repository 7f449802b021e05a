# Sail, a Spark Connect server that runs Iceberg and Delta statements with no extra jars.

sail_port=${MESH_TEST_SAIL_PORT:-15103}

install_sail() { pypi "$cache/sail/env" pysail==0.7.2 pyspark-client==4.2.0; }

start_sail() {
  install_sail
  mkdir -p "$cache/sail/server" && cd "$cache/sail/server"
  detach sail "$cache/sail/env/bin/sail" spark server --ip 127.0.0.1 --port "$sail_port"
  wait_for sail sail_is_ready
}

stop_sail() { stop_detached sail; }
sail_is_ready() { port_is_open "$sail_port"; }
