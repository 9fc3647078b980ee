#!/bin/busybox sh
# The first process of the virtual machine: see `vm.rs`. The kernel's command line sets `work`, the
# directory that holds the scripts, and `uid`, the user who runs them.
set -e
/bin/busybox --install -s /bin
export PATH=/bin

mkdir -p /proc /host
mount -t proc proc /proc
echo 1 >/proc/sys/kernel/yama/ptrace_scope
depmod
modprobe -a virtio_pci 9pnet_virtio 9p
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host

mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts devpts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
for directory in dev/shm run tmp var/tmp; do
    mount -t tmpfs tmpfs "/host/$directory"
done
# A Unix socket cannot be made on 9p.
mkdir -p -m 700 "/host/run/user/$uid"
chown "$uid" "/host/run/user/$uid"
cp /bin/busybox /host/run
. /setup

cat >/host/run/as-user <<'END'
. "$work/environment"
export XDG_RUNTIME_DIR="/run/user/$uid"
cd
for script in "$work"/*.sh; do
    /bin/sh "$script" </dev/null >"$script.stdout" 2>"$script.stderr"
    echo $? >"$script.status"
done
END

# With chroot in place of switch_root, the kernel would forbid user namespaces.
exec switch_root /host /bin/sh -c '
    /usr/bin/setpriv --reuid "$uid" --regid "$uid" --clear-groups /bin/sh /run/as-user
    /run/busybox poweroff -f'
