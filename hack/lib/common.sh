# What every script under hack/ starts from.

root=$(readlink -f "$lib/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/netverbs
default_kernel=6.12

# Debian keeps modprobe, tc and nft off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 125
}

# usage STATUS prints the comment that opens the running script, and exits.
usage() {
  sed -n '1d; /^#/!q; s/^# \?//p' "$0" >&2
  exit "$1"
}

# make_scratch sets $scratch to a folder that goes, with our background jobs, on any exit.
make_scratch() {
  scratch=$(mktemp -d -t netverbs.XXXXXX)
  trap 'stop_jobs; rm -rf "$scratch"' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

stop_jobs() {
  local pid
  for pid in $(jobs -pr); do kill "$pid" 2>/dev/null || true; done
  wait
}

# modules prints the folder of each Go module.
modules() {
  local file
  for file in "$root/go.mod" "$root"/hack/*/go.mod; do
    if [[ -f $file ]]; then echo "${file%/go.mod}"; fi
  done
}

# has_device succeeds if this machine has an RDMA port that is up.
has_device() { grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; }

# run_all PREFIX NAME... calls the function PREFIX_NAME for each name, even after a failure,
# prints the time that each took, and exits.
run_all() {
  local name started verdict summary='' status=0
  for name in "${@:2}"; do
    echo "== $name"
    started=$SECONDS verdict=ok
    # Not part of a condition, where bash would ignore set -e.
    (set -e && "$1_$name")
    (($? == 0)) || verdict=FAIL status=1
    printf -v summary '%s%-5s %-9s %4d s\n' "$summary" "$verdict" "$name" $((SECONDS - started))
  done
  printf '\n%s      %-9s %4d s\n' "$summary" total "$SECONDS"
  exit "$status"
}
