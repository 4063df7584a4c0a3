# Sourced by the other scripts.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
tools=$root/.tools

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# read_option NAME ARGUMENT...: for a script whose only option is --NAME. Sets $NAME to true or false.
read_option() {
  case ${*:2} in
    '') printf -v "$1" false ;;
    "--$1") printf -v "$1" true ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
}

# cgroup_limits CONTROLLER FILE...: prints on one line those of the files that are there, for each cgroup that holds this
# process, innermost first. A login node or a container may allow far less than the machine has.
cgroup_limits() {
  local controllers group file
  while IFS=: read -r _ controllers group; do
    [[ -z $controllers || ,$controllers, == *,$1,* ]] || continue
    while true; do
      for file in "${@:2}"; do cat "/sys/fs/cgroup/${controllers:+$1}$group/$file" 2>/dev/null || true; done | paste -sd' '
      [[ $group == /* ]] || break
      group=${group%/*}
    done
  done </proc/self/cgroup
}

# A core each, but a compiler that reads LibTorch's headers needs up to 2 GiB.
parallel_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then echo "$CMAKE_BUILD_PARALLEL_LEVEL" && return; fi
  {
    nproc
    awk '/^MemTotal/ { print $2 / 1900000 }' /proc/meminfo
    cgroup_limits cpu cpu.max cpu.cfs_quota_us cpu.cfs_period_us | awk '$1 + 0 > 0 { print $1 / $2 }'
    cgroup_limits memory memory.max memory.high memory.limit_in_bytes |
      awk '{ for (i = 1; i <= NF; ++i) if ($i + 0 > 0) print $i / 1024 / 1900000 }'
  } | awk 'NR == 1 || $1 < least { least = $1 } END { print (least < 1 ? 1 : int(least)) }'
}

# pip_install PREFIX REQUIREMENT...: keeps pip's gigabytes of downloads off a /tmp that may live in memory.
pip_install() {
  say "Installing with pip (torch takes minutes and 6 GB): ${*:2}"
  mkdir -p "$1/tmp"
  PIP_ROOT_USER_ACTION=ignore TMPDIR=$1/tmp "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
    --no-compile --no-cache-dir "${@:2}" >&2 || fail "pip could not install them."
}

# Has scripts/build compile kernels for this host's cards alone, or for one kind if it has none. PTX serves later ones.
narrow_architectures() {
  local cards
  cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.[0-9]$' | tr -d . |
    sort -un | paste -sd';') || cards=75
  export CUDAARCHS=${CUDAARCHS:-$cards}
}

# Lets the calling script use the MPI and the data that scripts/setup has fetched.
use_tools() {
  [[ -n ${LOCKSTEP_SKIP_PACKAGES:-} ]] || export PATH=$tools/openmpi4/bin:$PATH
  export XDG_DATA_DIRS=${XDG_DATA_DIRS:-/usr/local/share:/usr/share}:$tools/share
}

if [[ -n ${LOCKSTEP_PYTHON:-} ]]; then
  # Made absolute without following links, which would lead out of a virtual environment.
  torch_python=$(command -v "$LOCKSTEP_PYTHON") || fail "LOCKSTEP_PYTHON is '$LOCKSTEP_PYTHON', which is not a program."
  [[ $torch_python == /* ]] || torch_python=$PWD/$torch_python
  export LOCKSTEP_PYTHON=$torch_python
else
  torch_python=$venv/bin/python
fi

# stage NAME COMMAND...: a failure is kept for report_stages, so that one run shows all that is wrong.
failed_stages=()
stage() {
  local start=$SECONDS
  say "Running $1"
  "${@:2}" || failed_stages+=("[$1]")
  say "$1 took $((SECONDS - start)) s"
}

report_stages() {
  ((${#failed_stages[@]} == 0)) || fail "failed: ${failed_stages[*]}"
  say "${0##*/}: all passed"
}
