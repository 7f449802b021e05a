# Postgres, with the user and database `mesh`. It takes any password.

postgres_port=${MESH_TEST_POSTGRES_PORT:-15432}
postgres_home=$cache/postgres
as_owner=()
# Postgres refuses to run as root, and no other user may enter root's home.
if ((EUID == 0)); then
  postgres_home=/var/tmp/mesh-postgres
  as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

install_postgres() {
  local initdb
  for initdb in /usr/lib/postgresql/*/bin/initdb "$(command -v initdb)"; do
    [[ -x $initdb ]] && postgres_bin=$(dirname "$initdb") && return
  done
  conda_forge "$postgres_home/env" postgresql
  postgres_bin=$postgres_home/env/bin
}

postgres_tool() { (cd / && ${as_owner[@]+"${as_owner[@]}"} "$postgres_bin/$1" "${@:2}" >/dev/null 9>&-); }

# start_postgres_in DIR PORT [SERVER OPTIONS]
start_postgres_in() {
  local dir=$1 port=$2 options=${3:-}
  install_postgres
  mkdir -p "$dir"
  ((EUID == 0)) && chown -R nobody "$dir"
  if [[ ! -e $dir/data ]]; then
    postgres_tool initdb -D "$dir/data" -U mesh --auth=trust --encoding=UTF8 --locale=C --no-sync
    echo 'CREATE DATABASE mesh' | postgres_tool postgres --single -D "$dir/data" postgres
  fi
  postgres_tool pg_ctl status -D "$dir/data" && return
  postgres_tool pg_ctl start --wait -D "$dir/data" -l "$dir/log" -o "-p $port -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories= -c max_connections=500 -c max_locks_per_transaction=256 $options"
}

# stop_postgres_in DIR [MODE]
stop_postgres_in() {
  install_postgres
  postgres_tool pg_ctl status -D "$1/data" 2>/dev/null || return 0
  postgres_tool pg_ctl stop --wait -D "$1/data" --mode="${2:-fast}"
}

start_postgres() { start_postgres_in "$postgres_home/server" "$postgres_port"; }
stop_postgres() { stop_postgres_in "$postgres_home/server"; }
postgres_is_ready() { port_is_open "$postgres_port"; }
