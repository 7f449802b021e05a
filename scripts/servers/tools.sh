# What the tests need besides servers.

# DuckDB's own build of its library. Compiling it instead takes about an hour of CPU.
install_duckdb() { install_once "$cache/duckdb" unpack_duckdb; }

unpack_duckdb() {
  local platform archive
  need npm "to fetch DuckDB's prebuilt library"
  platform=$(node --print 'process.platform + "-" + process.arch')
  mkdir -p "$cache/duckdb" && cd "$cache/duckdb"
  archive=$(npm pack --silent "@duckdb/node-bindings-$platform@2.0.0-r.1")
  tar -xzf "$archive" --strip-components=1
  rm "$archive" duckdb.node
}

# SQLMesh and dbt, whose rows the tests compare with ours, and the Python linters.
install_python() {
  pypi "$cache/python" 'sqlmesh[trino]==0.236.4' psycopg2-binary dbt-duckdb 'dbt-core<1.12' \
    pandas pandas-stubs pyarrow ruff mypy
}

install_kubernetes() { conda_forge "$cache/kubernetes" kubernetes-helm kubernetes-server etcd; }

install_chromium() {
  command -v "${MESH_TEST_CHROMIUM:-chromium}" >/dev/null && return
  need apt-get "to install Chromium; or install it yourself, and set MESH_TEST_CHROMIUM"
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  say "installing Chromium, for the tests of the web page"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --no-install-recommends chromium >/dev/null
}
