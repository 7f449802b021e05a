# Sourced by the scripts: where things are installed, and how.

cache=${MESH_CACHE:-$HOME/.cache/mesh}
export SQLMESH__DISABLE_ANONYMIZED_ANALYTICS=true DO_NOT_TRACK=1

say() { echo "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

need() { command -v "$1" >/dev/null || die "$1 is needed $2"; }

# install_once DIR COMMAND...: runs the command unless it has already filled DIR.
install_once() {
  local dir=$1
  shift
  [[ -e $dir/.installed ]] && return
  say "installing into $dir"
  rm -rf "$dir"
  mkdir -p "$(dirname "$dir")"
  "$@" >&2
  touch "$dir/.installed"
}

# conda_forge DIR PACKAGE...
conda_forge() {
  local dir=$1 tool
  shift
  tool=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "micromamba, mamba or conda is needed to install $*"
  install_once "$dir" "$tool" create --quiet --yes --prefix "$dir" --override-channels -c conda-forge "$@"
}

# pypi DIR REQUIREMENT...
pypi() {
  need python3 "to install ${*:2}"
  install_once "$1" make_venv "$@"
}

make_venv() {
  local dir=$1
  shift
  python3 -m venv "$dir"
  "$dir/bin/pip" install --quiet "$@"
}

port_is_open() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# detach NAME COMMAND...: starts a server that outlives the script, unless it is already starting.
detach() {
  local dir=$cache/$1
  shift
  is_alive "$dir/pid" && return
  set -m
  nohup "$@" >"$dir/log" 2>&1 </dev/null 9>&- &
  echo $! >"$dir/pid"
  disown
  set +m
  ps -o lstart= -p "$(<"$dir/pid")" >"$dir/pid.since"
}

# The start time tells the server from a later process that has its pid. A zombie holds its port until
# its last thread has ended.
is_alive() {
  [[ -e $1 && $(ps -o lstart= -p "$(<"$1")") == "$(<"$1.since")" && $(ps -o state=,nlwp= -p "$(<"$1")") != Z*\ 1 ]]
}

# wait_for NAME COMMAND...: waits until the command works, for as long as the server lives.
wait_for() {
  local dir=$cache/$1 deadline=$((SECONDS + 600))
  shift
  until "$@"; do
    if ! is_alive "$dir/pid" || ((SECONDS > deadline)); then
      tail -n 30 "$dir/log" >&2
      die "the server did not start; its log is $dir/log"
    fi
    sleep 0.5
  done
}

stop_detached() {
  local pid=$cache/$1/pid
  is_alive "$pid" && kill "$(<"$pid")"
  while is_alive "$pid"; do sleep 0.2; done
  rm -f "$pid"
}
