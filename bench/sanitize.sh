#!/usr/bin/env bash
# Builds the CPU modules with AddressSanitizer and UBSan, and runs every kernel and a part of the tests on
# them, use from threads and after fork included. Stops at the first finding. Needs Linux and GCC.
#
#   bench/sanitize.sh [PYTEST ARGUMENTS]    these replace the choice of tests
#   LEVELS="baseline avx2"                  for bench/every_kernel.py; default: all that can run here
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$root/build/sanitize
cd "$root"

flags="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# Checks as calls, not inline, keep the unrolled kernels small.
flags+=" --param=asan-instrumentation-with-call-threshold=0"
CFREC_CUDA=OFF cmake -S . -B "$work" -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$flags" \
  -DPython_EXECUTABLE="$(command -v python)" >/dev/null
rm -rf "$work/site" && mkdir "$work/site" && cp -r cfrec_fast "$work/site"
cmake --build "$work"
cp "$work"/_*.so "$work/site/cfrec_fast"

# PYTHONSAFEPATH keeps the source tree from hiding the copy.
export PYTHONPATH=$work/site:$root/tests PYTHONSAFEPATH=1
# Python frees little at exit, and ASan must find libstdc++ at start-up to follow exceptions.
export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1
runtime="$("${CXX:-c++}" -print-file-name=libasan.so) $("${CXX:-c++}" -print-file-name=libstdc++.so)"
sanitized() { LD_PRELOAD=$runtime python "$@"; }

for level in ${LEVELS:-$(sanitized -c 'from cfrec_fast.ops import native; print(*native.simd_levels())')}; do
  echo "== every kernel at $level"
  CFREC_SIMD=$level sanitized bench/every_kernel.py cpu
done

(($#)) || set -- tests/*/test_{determinism,statuses,scores,influence}.py
# pytest would swallow the report of a process that aborts.
sanitized -m pytest -q -x --capture=sys -p no:benchmark "$@"
echo "No finding."
