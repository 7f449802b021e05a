# Sourced by the scripts that build mesh. They link DuckDB's prebuilt library instead of compiling it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
source "$root/scripts/servers/cache.sh"
need cargo "to build mesh: see rustup.rs"

# The binary finds the library beside itself, or where it was at build time: see cli/build.rs.
if [[ -z ${DUCKDB_LIB_DIR:-} ]]; then
  "$root/scripts/services" install duckdb
  export DUCKDB_LIB_DIR=$cache/duckdb
fi

# Prints the path of the binary. MESH_PROFILE=dev builds sooner, and runs slower.
build_mesh() {
  cargo build --manifest-path "$root/Cargo.toml" --locked --no-default-features --package mesh \
    --message-format json-render-diagnostics --profile "${MESH_PROFILE:-release}" |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# What the tests run besides mesh.
use_test_tools() {
  "$root/scripts/services" install python kubernetes system
  export PATH=$cache/python/bin:$cache/kubernetes/bin:$PATH MESH_PYTHON=$cache/python/bin/python3
}
