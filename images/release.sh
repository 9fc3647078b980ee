#!/usr/bin/env bash
# Builds the release archive: a binary for glibc 2.28 and later, its completions and its manual.
# Needs cargo-zigbuild and zig, and `pip install cargo-zigbuild` installs both.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly glibc=2.28
machine=$(uname -m)
readonly target="$machine-unknown-linux-gnu"
cargo zigbuild --release --locked --target "$target.$glibc"

readonly binary="target/$target/release/cudabox"
version=$("$binary" --version)
readonly name="${version/ /-}-$machine-linux"
readonly prefix="target/dist/$name"
rm -rf "$prefix"

install -D "$binary" "$prefix/bin/cudabox"
install -D -m 644 -t "$prefix/share/doc/cudabox" LICENSE README.md
cp -r docs examples "$prefix/share/doc/cudabox"
"$binary" generate man "$prefix/share/man/man1"
for pair in bash:bash-completion/completions/cudabox zsh:zsh/site-functions/_cudabox \
    fish:fish/vendor_completions.d/cudabox.fish; do
    file="$prefix/share/${pair#*:}"
    mkdir -p "$(dirname "$file")"
    "$binary" generate completions "${pair%%:*}" >"$file"
done

tar --owner=0 --group=0 -C target/dist -czf "$prefix.tar.gz" "$name"
echo "$prefix.tar.gz"
