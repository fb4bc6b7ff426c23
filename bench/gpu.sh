#!/usr/bin/env bash
# Builds the package with CUDA, runs the tests, compute-sanitizer and the benchmarks on the GPU, and writes
# OUTDIR/table.md beside one log for each step. Needs no network, and ends within eight minutes.
#
#   bench/gpu.sh [OUTDIR]     default: bench/results
#   STEPS="build bench"       some of: build tests memcheck racecheck bench (without build: the last build)
#   TEST_ARGS, BENCH_ARGS     replace what pytest is given, as in BENCH_ARGS="bench/test_gpu.py -k MF"
#   LIMIT=470                 seconds for the whole run
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/bench/results}"
out=$(cd "${1:-$root/bench/results}" && pwd)
work=${TMPDIR:-/tmp}/cfrec-gpu-$UID
steps=${STEPS:-build tests memcheck racecheck bench}
limit=${LIMIT:-470}
cd "$root" || exit

# PYTHONSAFEPATH keeps the source tree, which has no compiled modules, from hiding the build.
export PYTHONPATH=$work/site:$root/tests${PYTHONPATH:+:$PYTHONPATH} PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1
export CFREC_BENCH_TABLE=$out/table.md
printf '| Check | Ours | Peer | Ratio | Target | Met | Explained |\n|---|---|---|---|---|---|---|\n' >"$out/table.md"

# step NAME SECONDS COMMAND...: runs one step, if it was chosen, and gives it a row in the table.
step() {
  local name=$1 seconds=$2 start=$SECONDS status=124 result
  shift 2
  [[ " $steps " == *" $name "* ]] || return 0
  ((seconds > limit - SECONDS)) && seconds=$((limit - SECONDS))
  echo "no time was left" >"$out/$name.log"
  if ((seconds > 0)); then
    timeout --kill-after=3 "$seconds" "$@" >"$out/$name.log" 2>&1
    status=$?
  fi
  case $status in
    0) result=passed ;;
    124 | 137) result="timed out" ;;
    *) result=failed ;;
  esac
  result="$result after $((SECONDS - start)) s"
  echo "| $name | $result | | | passes | $( ((status)) && echo NO || echo yes) | |" >>"$out/table.md"
  echo "== $name $result"$'\n'"$(tail -n $((status ? 20 : 1)) "$out/$name.log" | cut -c 1-180)"
  return "$status"
}

nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader
architecture=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | head -n 1 | tr -d .)
step build 200 env CFREC_CUDA=ON CUDAARCHS="${CUDAARCHS:-$architecture}" \
  python -m pip install --verbose --no-build-isolation --no-deps --no-index --no-compile --upgrade \
  --config-settings=build-dir="$work/build" --target "$work/site" .

# The checks share the GPU; the benchmarks have it to themselves.
# shellcheck disable=SC2086
step tests 120 env OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive \
  python -m pytest -q -n 6 --tb=short --continue-on-collection-errors -p no:benchmark ${TEST_ARGS:-tests -k cuda} &
# Without PyTorch's caching allocator each tensor is an allocation, so memcheck sees an overrun of one.
for tool in memcheck racecheck; do
  step $tool 120 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=2 \
    compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 10 --kernel-name kns=cfrec \
    python bench/every_kernel.py &
done
wait
# shellcheck disable=SC2086
step bench "$limit" python -m pytest -v --tb=short --durations=8 --benchmark-quiet ${BENCH_ARGS:-bench/test_gpu.py bench/test_gpu_floors.py}

cat "$out/table.md"
! grep -q '| NO' "$out/table.md"
