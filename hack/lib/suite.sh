# Builds the test binaries for hack/test, sorts them by where they run, and adds up the results.
#
# A plan is a file with a line for each run of a binary: its title, folder, binary and
# -test.run pattern, with tabs between them. run-plan carries one out.

rdmatest=github.com/netverbs/netverbs/internal/rdmatest

# test_packages prints "device FOLDER" or "native FOLDER" for each package that has tests.
test_packages() {
  local module format='{{if or .TestGoFiles .XTestGoFiles}}{{$place := "native"}}
    {{- if eq .ImportPath "'$rdmatest'"}}{{$place = "device"}}{{end}}
    {{- range .TestImports}}{{if eq . "'$rdmatest'"}}{{$place = "device"}}{{end}}{{end}}
    {{- range .XTestImports}}{{if eq . "'$rdmatest'"}}{{$place = "device"}}{{end}}{{end}}
    {{- $place}} {{.Dir}}{{end}}'
  while read -r module; do
    go list -C "$module" -e -f "$format" ./... || return
  done < <(modules)
}

# matches FOLDER PATTERN: the pattern is a folder, and with /... those below it too.
matches() {
  local base
  base=$(readlink -m "${2%/...}")
  [[ $1 == "$base" || $2 == */... && $1 == "$base"/* ]]
}

plan_tests() {
  local packages place folder pattern chosen
  local -A used=()
  packages=$(test_packages) || die "could not list the packages"
  mkdir "$scratch/bin" && touch "$scratch"/{native,device,two-hosts}
  while read -r place folder; do
    chosen=$(($# == 0))
    for pattern; do
      if matches "$folder" "$pattern"; then chosen=1 used[$pattern]=1; fi
    done
    if ((chosen)); then plan_package "$place" "$folder"; fi
  done <<<"$packages"
  for pattern; do
    [[ ${used[$pattern]:-} ]] || die "no package with tests matches $pattern"
  done
}

plan_package() {
  local place=$1 folder=$2 title=${2#"$root"/} names name subtests=${filter#"${filter%%/*}"}
  local binary=$scratch/bin/${title//\//-}.test top=${filter%%/*}
  if ! CGO_ENABLED=${race:-0} go test -C "$folder" -c ${race:+-race} -vet=off -o "$binary" . ||
    ! names=$(cd "$folder" && "$binary" -test.list "${top:-.}" </dev/null); then
    echo "FAIL  $title did not build or start"
    failed=$((failed + 1))
    return
  fi
  if grep -qvE '^(TestTwoHosts|Benchmark|$)' <<<"$names"; then
    printf '%s\t' "$title" "$folder" "$binary" >>"$scratch/$place"
    echo "${filter:-.}" >>"$scratch/$place"
  fi
  # One run each, so that a guest that a test has reset resumes at that test.
  for name in $(grep '^TestTwoHosts' <<<"$names"); do
    for _ in $(seq "$count"); do
      printf '%s\t' "$title $name" "$folder" "$binary" >>"$scratch/two-hosts"
      echo "^$name\$$subtests" >>"$scratch/two-hosts"
    done
  done
}

# run_plan PLAN LABEL [VM OPTION...] runs here, or in one boot of a guest if it has options.
run_plan() {
  local plan=$scratch/$1 label=$2 launcher=() repeat=$count results status=0 failed_before=$failed
  [[ -s $plan ]] || return 0
  [[ $1 != two-hosts ]] || repeat=1
  shift 2
  if (($#)); then
    [[ ! -f $2 ]] || set -- -k "$(readlink -f "$2")" "${@:3}"
    launcher=("$root/hack/vm" -t $((1500 * count)) "$@")
  fi
  results=$(mktemp -d "$scratch/results.XXXXXX")
  env -C "$results" "${launcher[@]}" "$lib/run-plan" "$plan" "$label" "$repeat" "$verbose" &
  wait $! || status=$?
  add_results "$plan" "$results"
  if ((status != 0 && failed == failed_before)); then
    echo "FAIL  the run on $label ended with status $status"
    failed=$((failed + 1))
  fi
}

# add_results PLAN RESULTS. A test on two hosts counts once, and fails if either side does.
add_results() {
  local line=0 title file pass fail skip least most
  while IFS=$'\t' read -r title _; do
    line=$((line + 1)) least='' most=0 skip=0
    for file in "$2/$line".*.log; do
      if [[ -s ${file%log}counts ]]; then
        read -r pass fail skip <"${file%log}counts"
      else
        echo "FAIL  $title did not finish"
        tail -n 20 "$file" 2>/dev/null || true
        pass=0 fail=1
      fi
      least=$((${least:-pass} < pass ? ${least:-pass} : pass)) most=$((most > fail ? most : fail))
    done
    passed=$((passed + least)) failed=$((failed + most)) skipped=$((skipped + skip))
  done <"$1"
}
