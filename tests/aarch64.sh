#!/usr/bin/env bash
# Builds the CPU module for aarch64, and runs the kernel tests on it under qemu.
# Needs Debian 12's g++-aarch64-linux-gnu and qemu-user, but not root. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} work=$PWD/build/aarch64

# Debian's Python for arm64, unpacked without being installed, and the wheels that the tests import.
fetch() {
  rm -rf "$work" && mkdir -p "$work"/{state/lists,cache/archives}/partial && : >"$work/state/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work/state"
    -o Dir::State::status="$work/state/status" -o Dir::Cache="$work/cache")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3.11 libpython3.11-dev libstdc++6
  for package in "$work"/cache/archives/*.deb; do dpkg-deb -x "$package" "$work/root"; done
  "$python" -m pip install --quiet --no-compile --target "$work/site" --python-version 3.11 \
    --only-binary :all: --platform=manylinux{2014,_2_27,_2_28}_aarch64 \
    jax==0.10.2 flax optax tqdm pytest pybind11
  cat >"$work/python" <<END
#!/bin/sh
PYTHONPATH="$work/site:$work/module" exec qemu-aarch64 -L "$work/root" "$work/root/usr/bin/python3.11" "\$@"
END
  chmod +x "$work/python"
}

[ -x "$work/python" ] || fetch
"$python" -m pip install --quiet cmake
"$python" -m cmake -S xla_ffi -B "$work/module" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DJAXSPARSE_CUDA=OFF -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $work/root/usr/include" \
  -DPython_EXECUTABLE="$work/python" -DPython_INCLUDE_DIR="$work/root/usr/include/python3.11" \
  -Dpybind11_DIR="$work/site/pybind11/share/cmake/pybind11" -DPYBIND11_USE_CROSSCOMPILING=OFF
"$python" -m cmake --build "$work/module" --parallel 2

# qemu's default processor has the bfloat16 instructions; naming them fails if they were not built.
# The tests that name an instruction set are those of the vector code. The self-test has the rest.
run() {
  JAXSPARSE_ISA=neon_bf16 "$work/python" -m pytest -q -p no:cacheprovider tests/kernels -k "$@"
}
run 'neon_bf16 or the_handlers_give' "$@" &
run baseline "$@"
wait $!
