#!/usr/bin/env bash
# Builds a wheel and an archive for each processor that is named, in target/dist. The default is
# this machine's and then the other one. Both need glibc 2.28 or later.
#
# It needs `pip install maturin ziglang`, and `rustup target add` for the other processor.
set -euo pipefail
cd "$(dirname "$0")/.."

own=$(uname -m)
[ $# -gt 0 ] || set -- "$own" "$([ "$own" = x86_64 ] && echo aarch64 || echo x86_64)"

for machine in "$@"; do
    maturin build --release --locked --zig --target "$machine-unknown-linux-gnu" --out target/dist
done

# The manual and the completions are the same on every processor.
readonly cudabox="target/$own-unknown-linux-gnu/release/cudabox"
if [ ! -x "$cudabox" ]; then
    echo "the archives need the build for this machine too: run $0 $own $*" >&2
    exit 1
fi
version=$("$cudabox" --version)

for machine in "$@"; do
    name="${version/ /-}-$machine-linux"
    prefix="target/dist/$name"
    rm -rf "$prefix"
    install -D "target/$machine-unknown-linux-gnu/release/cudabox" "$prefix/bin/cudabox"
    install -D -m 644 -t "$prefix/share/doc/cudabox" CHANGELOG.md LICENSE README.md
    cp -r docs examples "$prefix/share/doc/cudabox"
    "$cudabox" generate man "$prefix/share/man/man1"
    for pair in bash:bash-completion/completions/cudabox zsh:zsh/site-functions/_cudabox \
        fish:fish/vendor_completions.d/cudabox.fish; do
        file="$prefix/share/${pair#*:}"
        mkdir -p "$(dirname "$file")"
        "$cudabox" generate completions "${pair%%:*}" >"$file"
    done
    tar --owner=0 --group=0 -C target/dist -czf "$prefix.tar.gz" "$name"
    rm -r "$prefix"
done
ls target/dist/*.{whl,tar.gz}
