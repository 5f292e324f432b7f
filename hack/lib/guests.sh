# Starts QEMU for hack/vm, and judges how each guest ended.

kernel_bug='BUG:|kernel BUG at|Oops|general protection fault|Kernel panic'

# run_guests COMMAND... exits with the first non-zero status among the guests.
run_guests() {
  local host qemus=() status=0 timed_out=''
  make_scratch
  find_writable_folders "$@"
  write_job "$@"
  for host in "${hosts[@]}"; do start_guest "$host"; done
  watch_guests
  for host in "${hosts[@]}"; do judge_guest "$host"; done
  exit "$status"
}

# Besides the current folder, the guest may write where go test expects its profiles.
find_writable_folders() {
  local arg folder
  writable=()
  for arg in "-test.outputdir=$PWD" "$@"; do
    case $arg in
      -test.outputdir=/* | -test.gocoverdir=/* | -test.fuzzcachedir=/*) folder=${arg#*=} ;;
      -test.coverprofile=/*) folder=$(dirname "${arg#*=}") ;;
      *) continue ;;
    esac
    [[ -d $folder ]] || continue
    folder=$(readlink -f "$folder")
    [[ $folder == / || " ${writable[*]} " == *" $folder "* ]] || writable+=("$folder")
  done
}

write_job() {
  local name
  cp "$lib/guest-main" "$scratch/"
  {
    for name in $(compgen -e); do
      if [[ $name =~ ^(GO[A-Z0-9]+|NETVERBS_.*|PATH|HOME|TZ|TERM|NO_COLOR)$ && $name != NETVERBS_HOST ]]; then
        echo "export $name=${!name@Q}"
      fi
    done
    echo "folder=${PWD@Q} hosts=${#hosts[@]} writable=(${writable[*]@Q}) command=(${*@Q})"
    if ((${#hosts[@]} == 2)); then
      mkdir "$scratch/shared"
      echo 'export NETVERBS_SHARED=/run/vm/shared'
    fi
  } >"$scratch/job"
}

# share TAG FOLDER [OPTIONS] adds a 9p export to $options.
share() { options+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:-}"); }

start_guest() {
  local host=$1 own=$scratch/$1 options=() i nic=virtio-net-pci,romfile=,mac=52:54:00:00:00:0$1
  local cable=stream,id=cable,addr.type=unix,addr.path=$scratch/cable
  local append="console=ttyS0 loglevel=5 oops=panic mitigations=off nokaslr no5lvl tsc=reliable cryptomgr.notests"
  mkdir "$own" && touch "$own"/{console,stdout,stderr} && echo 0 >"$own/boots"

  if [[ $count_instructions ]]; then
    options+=(-accel tcg -icount 'shift=0,sleep=off' -cpu max -smp 1)
  elif [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    # A /dev/kvm with neither flag behind it cannot boot a stock kernel.
    options+=(-accel kvm -cpu host -smp "$cpus")
  else
    # QEMU copies a byte at a time for the string instructions that erms and fsrm recommend, and
    # reuses its translation of a program only at the same address.
    options+=(-accel 'tcg,thread=multi' -cpu 'max,-erms,-fsrm')
    append+=" norandmaps"
    # QEMU leaves out the memory barriers of a machine that has room for only one CPU. Its I/O thread
    # then misses an update of a virtio queue now and then, and that queue stops for good.
    options+=(-smp "$cpus,maxcpus=$((cpus > 1 ? cpus : 2))")
    # QEMU 7.2 can run a stale copy of code that another CPU has patched, as booting does a lot,
    # so guest-main starts the other CPUs. It can also garble the flags when a cmpxchg16b fails,
    # which ends in a double fault, so the kernel does without that (feature 141).
    append+=" maxcpus=1 noreplace-smp clearcpuid=141"
  fi

  # The card is plugged into nothing, or into the other guest.
  case ${#hosts[@]}:$host in
    1:1) options+=(-device "$nic" -no-reboot) ;;
    2:1) options+=(-device "$nic,netdev=cable" -netdev "$cable,server=on") ;;
    2:2)
      options+=(-device "$nic,netdev=cable" -netdev "$cable,server=off")
      while [[ ! -S $scratch/cable ]] && ((SECONDS < deadline)) && kill -0 "${qemus[1]}" 2>/dev/null; do sleep 0.05; done
      ;;
  esac

  share host / ,readonly=on
  share vm "$scratch"
  for i in "${!writable[@]}"; do share "writable$i" "${writable[i]}"; done

  deadline=$((SECONDS + limit))
  # The death signal ends QEMU even when this script is killed outright.
  setpriv --pdeathsig KILL qemu-system-x86_64 "${options[@]}" -m "$memory" -nodefaults -display none \
    -kernel "$kernel_image" -initrd "$initrd" -append "$append NETVERBS_HOST=$host" \
    -serial "file:$own/console" </dev/null &>"$own/qemu" &
  qemus[host]=$!
  follow "$host" stdout &
  follow "$host" stderr >&2 &
}

# follow HOST STREAM copies a guest's output until its QEMU exits.
follow() {
  local tail=(tail -c +1 -s 0.1 -f --pid "${qemus[$1]}" "$scratch/$1/$2")
  ((${#hosts[@]} == 2)) || exec "${tail[@]}"
  "${tail[@]}" | sed -u "s/^/[$1] /"
}

# watch_guests returns once every guest is off, and ends them all if one of them dies.
watch_guests() {
  local host running=1 broken=''
  while [[ $running && ! $broken ]]; do
    sleep 0.2
    running=''
    for host in "${hosts[@]}"; do
      if kill -0 "${qemus[host]}" 2>/dev/null; then
        running=1
      elif [[ ! -s $scratch/$host/status ]]; then
        broken=1
      fi
    done
    if grep -q 'end Kernel panic' "$scratch"/[12]/console; then broken=1; fi
    if [[ $running ]] && ((SECONDS > deadline)); then broken=1 timed_out=1; fi
  done
  if [[ $running ]]; then kill "${qemus[@]}" 2>/dev/null || true; fi
  wait
}

judge_guest() {
  local own=$scratch/$1
  if grep -qE "$kernel_bug" "$own/console"; then
    say "the kernel of guest $1 failed:"
    grep -m1 -B80 -A80 -E "$kernel_bug" "$own/console" >&2
    status=125
  elif [[ -s $own/status ]]; then
    grep -A30 'WARNING:' "$own/console" >&2 || true
    ((status)) || status=$(<"$own/status")
  elif [[ $timed_out ]]; then
    say "guest $1 ran past ${limit}s (see -t)"
    tail -n 40 "$own/console" >&2
    ((status == 125)) || status=124
  else
    say "guest $1 stopped before the command finished:"
    tail -q -n 40 "$own/qemu" "$own/console" >&2
    status=125
  fi
}
