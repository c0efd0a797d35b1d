#!/usr/bin/env bash
# Run tests on Windows under Wine, or on 64-bit Arm under qemu, from Linux on x86-64.
#
#     tests/platforms.sh windows|arm [pytest's options]
#
# It needs micromamba, and Debian's or Ubuntu's apt for whatever emulator is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=$1
shift
home=${XDG_CACHE_HOME:-$HOME/.cache}/axgraph-platforms/$platform

require() { # a program, and the packages that bring it
  command -v "$1" >/dev/null && return
  local sudo=""
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq && $sudo apt-get install -y -qq --no-install-recommends "${@:2}"
}

set_up() { # conda's name for the platform, and pip's options
  cmp -s pyproject.toml "$home/pyproject.toml" && return
  command -v micromamba >/dev/null || { echo "error: install micromamba first" >&2 && exit 1; }
  rm -rf "$home" && mkdir -p "$home"
  micromamba create -y -q -p "$home/python" --platform "$1" -c conda-forge python=3.12
  .venv/bin/python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >"$home/core"
  # pip reads markers for the host, so Windows's colorama is named here.
  .venv/bin/python -m pip install -q "${@:2}" --python-version 3.12 --only-binary=:all: \
    --no-compile --target "$home/site" -r "$home/core" colorama \
    hypothesis mpmath pytest scikit-learn scipy
  cp pyproject.toml "$home"
}

tests=(
  tests/test_platform.py tests/cpu/test_{kernels,elementary_functions,tiles}.py
  tests/ops/test_{derivatives,special_functions,ordering_and_scatter}.py tests/training/test_checkpoints.py
)
[ $# = 0 ] && set -- "${tests[@]}"
pytest=(-m pytest -p no:cacheprovider --transformer cpu "$@")

case $platform in
windows)
  require wine wine wine64
  set_up win-64 --platform win_amd64
  rm -f "$home/python/DLLs/_wmi.pyd" # Wine 8 does not answer its queries
  # Wine 8 lacks the library from which safetensors takes random bytes. This one only forwards.
  require x86_64-w64-mingw32-ld binutils-mingw-w64-x86-64
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/random.def"
  x86_64-w64-mingw32-ld -shared -e 0 -o "$home/python/bcryptprimitives.dll" "$home/random.def"
  export LC_ALL=C.UTF-8 WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
  [ -d "$WINEPREFIX" ] || winecfg -v win10
  PYTHONPATH="Z:$PWD;Z:$home/site" WINEPATH="Z:$home/python;Z:$home/python/Library/bin" \
    wine "$home/python/python.exe" "${pytest[@]}" </dev/null 2>&1 | cat
  ;;
arm)
  require qemu-aarch64 qemu-user libc6-arm64-cross libstdc++6-arm64-cross
  set_up linux-aarch64 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
  export AXGRAPH_TEST_EMULATOR="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
  PYTHONPATH=$PWD:$home/site $AXGRAPH_TEST_EMULATOR "$home/python/bin/python3.12" "${pytest[@]}"
  ;;
*) echo "error: the platforms are windows and arm" >&2 && exit 1 ;;
esac
