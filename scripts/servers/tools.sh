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
    pandas 'pandas-stubs==3.1.2.*' pyarrow ruff==0.17.8 mypy==1.19.1
}

install_kubernetes() { conda_forge "$cache/kubernetes" kubernetes-helm=4.2 kubernetes-server=1.34 etcd=3.4; }

# Chromium shows the web page. nss_wrapper gives the chart's test a DNS name of its own.
install_system() {
  local missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  command -v "${MESH_TEST_CHROMIUM:-chromium}" >/dev/null || missing+=(chromium)
  command -v ps >/dev/null || missing+=(procps)
  # The program, and not the shell's keyword.
  type -P time >/dev/null || missing+=(time)
  # The loader complains if it is missing. ldconfig's cache does not list it.
  [[ -z $(env LD_PRELOAD=libnss_wrapper.so true 2>&1) ]] || missing+=(libnss-wrapper)
  ((${#missing[@]})) || return 0
  need apt-get "to install ${missing[*]}; or install that yourself"
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}
