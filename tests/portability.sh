#!/usr/bin/env bash
# portability.sh FOLDER: builds with the oldest Rust that Cargo.toml names, for this machine and for
# aarch64, and runs each build. It needs micromamba, and Debian's gcc-aarch64-linux-gnu,
# libc6-dev-arm64-cross and qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
arm=aarch64-unknown-linux-gnu
[ -x "$1/rust/bin/cargo" ] || micromamba create --quiet --yes --no-deps --prefix "$1/rust" -c conda-forge \
    "rust=$oldest" "rust-std-x86_64-unknown-linux-gnu=$oldest" "rust-std-$arm=$oldest" >/dev/null
export PATH=$1/rust/bin:$PATH CARGO_TARGET_DIR=$1 CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
rustc --version | grep "^rustc $oldest\."

cargo check --locked --package accelport-python
cargo build --locked
cargo build --locked --target $arm

# QEMU runs one program, so the helper is a script that starts it again.
printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu "%s" "$@"\n' "$1/$arm/debug/accelport" >"$1/emulated"
chmod +x "$1/emulated"
export ACCELPORT_MOCK=npu:2
for program in "$1/debug/accelport" "$1/emulated"; do
    [ "$("$program" select --config <(echo "helper = '$program'"))" = npu ]
    "$program" doctor --config <(echo "helper = '$program'")
    "$program" plan tests/data/graphs/mlp_adam.json --memory 1GiB --json | grep max_batch
done
