#!/usr/bin/env bash
# Runs the bridge's tests, or those named, on a copy of it built with AddressSanitizer and UndefinedBehaviorSanitizer.
# It needs GCC, and a checkout whose simulator is built.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Those that reach the most of the bridge, and spend the least time in the compiler.
[ $# -gt 0 ] || set -- tests/ep/test_{replay,graphs,streams,memory,failures,injected_failures,domains}.py \
  --deselect tests/ep/test_memory.py::test_the_process_ends_cleanly_with_everything_alive

cp -r hexopt tests models examples pyproject.toml "$scratch"
export HEXOPT_CACHE_DIR=${HEXOPT_CACHE_DIR:-$PWD/build/cache} HEXOPT_DEVICE=sim PYTHONPATH=$scratch
cd "$scratch"
cc -std=gnu11 -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer \
  -fvisibility=hidden -fPIC -shared -pthread -Wl,-Bsymbolic hexopt/ep/native/*.c -ldl -o hexopt/ep/_bridge*.so

# Python is not linked to either library, and the sanitizer must find the C++ one at start-up to follow exceptions.
# Python and ONNX Runtime leak at exit, so only leaks of the bridge's own allocations count: stacks are two frames deep.
status=0
LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so.6)" \
  ASAN_OPTIONS=log_path=$scratch/report:malloc_context_size=2 UBSAN_OPTIONS=log_path=$scratch/report LSAN_OPTIONS=exitcode=0 \
  python -m pytest --quiet -p no:cacheprovider "$@" || status=$?
grep --no-filename --context=20 'ERROR: AddressSanitizer\|runtime error\|hexopt/ep/native' "$scratch"/report.* 2>/dev/null && exit 1
exit "$status"
