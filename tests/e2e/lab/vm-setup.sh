#!/usr/bin/env bash
# Downloads the files that `vm.rs` boots: Debian's kernel, a few of its modules, and busybox.
# The packages are only unpacked, so the host's /boot is untouched and no package hook runs.
set -euo pipefail

readonly destination=/opt/cudabox-ci/vm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
apt-get download --quiet -o APT::Sandbox::User="$(id -un)" "$kernel" busybox-static
for package in *.deb; do
    dpkg-deb --extract "$package" unpacked
done

readonly modules="vm/initramfs/lib/modules/${kernel#linux-image-}"
mkdir -p vm/initramfs/bin "$modules"
cp unpacked/boot/vmlinuz-* vm/vmlinuz
find unpacked -path '*/bin/busybox' -exec cp {} vm/initramfs/bin \;
# The 9p file system over virtio, and the modules that it depends on.
find unpacked -regextype posix-extended \
    -regex '.*/kernel/(drivers/virtio|net/9p|fs/9p|fs/fscache|fs/netfs)/.*\.ko.*' \
    -exec cp {} "$modules" \;

chmod -R a+rX vm
rm -rf "$destination"
mkdir -p "$(dirname "$destination")"
mv vm "$destination"
