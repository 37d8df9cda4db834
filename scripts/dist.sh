#!/bin/sh
# Packs a binary that needs only the C runtime, with its licence and completions, into dist/.
set -eu
cd "$(dirname "$0")/.."
root=$PWD
target=${CARGO_TARGET_DIR:-target}
# That file may link the system's libraries, and the two builds would keep undoing each other.
[ ! -e .cargo/config.toml ] || target=$target/portable
mkdir -p "$target" dist
target=$(cd "$target" && pwd)

# From outside the clone, where Cargo does not read its .cargo/config.toml.
unset OPENSSL_NO_VENDOR ZSTD_SYS_USE_PKG_CONFIG
(cd / && cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target")
binary=$target/release/lagbench

name=$("$binary" --version | tr ' ' -)-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/completions"
cp "$binary" LICENSE README.md "$stage/$name"
"$binary" completions bash >"$stage/$name/completions/lagbench.bash"
"$binary" completions zsh >"$stage/$name/completions/_lagbench"
"$binary" completions fish >"$stage/$name/completions/lagbench.fish"
tar -czf "dist/$name.tar.gz" -C "$stage" "$name"
echo "dist/$name.tar.gz"
