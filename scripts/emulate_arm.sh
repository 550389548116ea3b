#!/bin/sh
# Runs Python for Linux on ARM under emulation, to check the NEON kernels on an x86 machine. Its speed means nothing.
#
#   scripts/emulate_arm.sh -m pytest tests/backends/test_cpu_kernels.py
#   QEMU_CPU=cortex-a72 scripts/emulate_arm.sh ...     # Graviton 1, which lacks the dot product
#
# It needs Debian's qemu-user and mmdebstrap, and uv. The first run installs Python and the wheels in .venv-arm.
set -eu
project=$(cd "$(dirname "$0")/.." && pwd)
root=$project/.venv-arm

if [ ! -e "$root/.installed" ]; then
    rm -rf "$root"
    mmdebstrap --variant=extract --architectures=arm64 --include=python3,libstdc++6 bookworm "$root"
    # The ARM wheels of later versions of torch bring gigabytes of CUDA.
    grep -v '^torch' "$project/constraints.txt" > "$root/constraints.txt"
    uv pip install --quiet --system-certs --compile-bytecode --target "$root/wheels" \
        --python-version 3.11 --python-platform aarch64-manylinux_2_36 \
        -r "$project/pyproject.toml" -c "$root/constraints.txt" torch==2.9.1 onnx pytest pytest-timeout pytest-xdist
    touch "$root/.installed"
fi

export QEMU_CPU="${QEMU_CPU:-neoverse-n1}" # Graviton 2
export PYTHONPATH="$project:$root/wheels"
exec qemu-aarch64 -L "$root" "$root/usr/bin/python3" "$@"
