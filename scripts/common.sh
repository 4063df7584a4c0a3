# Sourced by the other scripts.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# For scripts whose only option is --tests.
read_tests_option() {
  tests=false
  case $* in
    '') ;;
    --tests) tests=true ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
}

# A core each, but a compiler that reads LibTorch's headers needs up to 2 GiB.
parallel_jobs() {
  awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 1900000); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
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
