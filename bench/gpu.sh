#!/usr/bin/env bash
# Checks and times the CUDA kernels in stages, each within eight minutes and without a network.
#
#   bench/gpu.sh build          compiles into build/gpu, which needs no GPU and can be carried to one
#   bench/gpu.sh STAGE ...      in the order of their worth: smoke tests speed sanitize network floors
#   bench/gpu.sh                all of these, and first the build if there is none
#
#   OUT=bench/results           gets a table and the logs for each stage, and table.md with all so far
#   MODULES=build/gpu           where the compiled modules are
#   STAND_IN=h100-forward       rehearses everything on the CPU, on tiny data, through tests/stand_in
#   LIMIT=470                   seconds for a stage
#   PYTEST_ADDOPTS="-k MF"      narrows a stage
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
out=$(realpath -m "${OUT:-$root/bench/results}")
modules=$(realpath -m "${MODULES:-$root/build/gpu}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" && cd "$root" || exit
header='| Check | Ours | Peer | Ratio | Target | Met | Explained |\n|---|---|---|---|---|---|---|\n'

stop() { echo "bench/gpu.sh: $*" >&2; exit 1; }

# Modules from other sources would be measured under this commit's name.
sources() { find csrc CMakeLists.txt -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum; }

# step NAME COMMAND...: runs within what is left of the stage, and gets a log and a row.
step() {
  local name=$1 start=$SECONDS left=$((deadline - SECONDS)) status result
  shift
  timeout --kill-after=3 $((left > 1 ? left : 1)) "$@" >"$out/$name.log" 2>&1
  status=$?
  case $status in
    0) result=passed ;;
    124 | 137) result="timed out" ;;
    *) result=failed ;;
  esac
  result="$result after $((SECONDS - start)) s"
  echo "| $name | $result | | | passes | $( ((status)) && echo NO || echo yes) | |" >>"$CFREC_BENCH_TABLE"
  echo "== $name $result"$'\n'"$(tail -n $((status ? 20 : 1)) "$out/$name.log" | cut -c 1-180)"
  return "$status"
}

build() {
  rm -rf "$modules"
  step build env CFREC_CUDA=ON python -m pip install --verbose --no-build-isolation --no-deps --no-index \
    --no-compile --target "$work/built" . || stop "the build failed; see $out/build.log"
  mkdir -p "$modules" && cp "$work"/built/cfrec_fast/*.so "$modules" && sources >"$modules/sources"
  .ci/registers "$out/build.log" >"$out/registers.md"
}

# This checkout's Python with the built modules. PYTHONSAFEPATH keeps the checkout from hiding them.
use_modules() {
  [[ -d $work/site ]] && return
  [[ -f $modules/sources ]] || stop "$modules holds no build. Run 'bench/gpu.sh build'."
  [[ $(sources) == $(<"$modules/sources") ]] || stop "csrc has changed since $modules was built."
  mkdir "$work/site" && cp -r cfrec_fast "$work/site" && cp "$modules"/*.so "$work/site/cfrec_fast"
  export PYTHONPATH=$work/site:$root/tests PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1
  if [[ ${STAND_IN:-} ]]; then
    python=(python -m stand_in "$STAND_IN") device=cpu selection=(--stand-in "$STAND_IN")
    export CFREC_BENCH_DEVICE=cpu CFREC_BENCH_SCALE=${CFREC_BENCH_SCALE:-0.0002} CFREC_BENCH_CACHE=$work/cache
    python -c "import cfrec_fast._cuda" || stop "the CUDA module does not import."
  else
    python=(python) device=cuda selection=(-k cuda)
    nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader | tee "$out/gpu.txt"
    # Otherwise the tests would skip, and pass.
    python -c "from cfrec_fast.ops import gpu; raise SystemExit(gpu.obstacle())" || stop "the GPU cannot be used."
  fi
}

smoke() { step smoke "${python[@]}" bench/every_kernel.py $device; }

tests() {
  local workers=() # A borrowed machine may lack pytest-xdist, and a network to fetch it.
  (($(nproc) >= 4)) && python -c "import xdist" 2>/dev/null && workers=(-n $(($(nproc) / 2)))
  step tests env OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive \
    python -m pytest -q "${workers[@]}" --tb=short -p no:benchmark "${selection[@]}" tests
}

# Without PyTorch's caching allocator each tensor is an allocation, so the tools see the bounds of each.
sanitize() {
  local tool
  for tool in memcheck racecheck synccheck initcheck; do
    # initcheck has to watch torch's kernels too, which write our inputs.
    local ours=(--kernel-name kns=cfrec) && [[ $tool == initcheck ]] && ours=()
    local under=(compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 10 "${ours[@]}")
    [[ ${STAND_IN:-} ]] && under=() # it has checks of its own
    step "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=2 \
      "${under[@]}" "${python[@]}" bench/every_kernel.py $device &
  done
  wait
}

benchmark() { step "$stage" "${python[@]}" -m pytest -v --tb=short --durations=8 --benchmark-quiet "$@"; }
speed() { benchmark bench/test_gpu.py -m "not network"; }
network() { benchmark bench/test_gpu.py -m network; }
floors() { benchmark bench/test_floors.py -k "$device"; }

all=(build smoke tests speed sanitize network floors)
if (($# == 0)); then
  [[ -f $modules/sources ]] && set -- "${all[@]:1}" || set -- "${all[@]}"
fi
failed=0
for stage; do
  [[ " ${all[*]} " == *" $stage "* ]] || stop "there is no stage '$stage', only: ${all[*]}"
  deadline=$((SECONDS + ${LIMIT:-470}))
  [[ $stage == build ]] || use_modules
  export CFREC_BENCH_TABLE=$out/stage-$stage.md
  printf "$header" >"$CFREC_BENCH_TABLE"
  "$stage"
  grep -q '| NO |' "$CFREC_BENCH_TABLE" && failed=1
  { printf "$header"; for done in "${all[@]}"; do tail -n +3 "$out/stage-$done.md" 2>/dev/null; done; } >"$out/table.md"
done
cat "$out/table.md"
exit $failed
