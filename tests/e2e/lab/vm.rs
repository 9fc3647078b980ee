//! Runs shell scripts under Debian's own kernel, in QEMU, with Yama's `ptrace_scope` set to 1.
//!
//! The guest's root is the lab's, shared over 9p, so the guest has the same programs and the same
//! home directory. Its `/dev`, `/run`, `/tmp` and `/var/tmp` are its own, and it has no GPU and no
//! network. QEMU runs as the test's user, and needs no KVM.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::LAB;
use super::engines::installed;
use super::user::User;
use crate::support::Ready;
use crate::support::run::{Ended, Run};

const QEMU: &str = "qemu-system-x86_64";
/// Written by `vm-setup.sh`.
const BOOT_FILES: &str = "/opt/cudabox-ci/vm";

pub fn ready() -> Ready {
    installed(&[QEMU])?;
    let missing = || format!("there is no kernel in {BOOT_FILES}: run tests/e2e/lab/vm-setup.sh");
    Path::new(BOOT_FILES).join("vmlinuz").exists().then_some(()).ok_or_else(missing)
}

/// Boots once, and runs the scripts one after another as `user`, in the user's home directory.
/// Root runs `setup` first, with the guest's root at `/host`. It may set `uid` to another user.
pub fn run<const N: usize>(
    user: &User,
    setup: &str,
    scripts: [&str; N],
    time_limit: Duration,
) -> [Ended; N] {
    let work = user.directory(format!("{LAB}/vm{}", user.number));
    let script_path = |number: usize| format!("{}/{number:03}.sh", work.display());
    for (number, script) in scripts.iter().enumerate() {
        user.file(script_path(number), script);
    }
    user.file(work.join("initramfs/setup"), setup);
    user.executable(work.join("initramfs/init"), include_str!("vm-init.sh"));
    let prepare = format!(
        "export -p >environment && cp -r {BOOT_FILES}/initramfs . && cd initramfs && \
         find . | bin/busybox cpio -o -H newc >../initramfs.cpio"
    );
    user.shell(&prepare).current_dir(&work).succeeds();

    let console = boot(user, &work, time_limit);
    std::array::from_fn(|number| {
        let read = |suffix| fs::read(format!("{}.{suffix}", script_path(number)));
        let text = |suffix| String::from_utf8_lossy(&read(suffix).unwrap_or_default()).into_owned();
        let (stdout, stderr) = (text("stdout"), text("stderr"));
        let Ok(status) = text("status").trim().parse() else {
            panic!("script {number} did not finish:\n{stdout}{stderr}\nconsole:\n{console}");
        };
        Ended { status: Some(status), bytes: read("stdout").unwrap(), stdout, stderr }
    })
}

/// Waits until the guest powers off. Returns the text of its console, and QEMU's own messages.
fn boot(user: &User, work: &Path, time_limit: Duration) -> String {
    let kernel_options = format!(
        "console=ttyS0 quiet panic=-1 mitigations=off uid={} work={}",
        user.uid,
        work.display()
    );
    let mut qemu = user.command("timeout");
    qemu.args([&time_limit.as_secs().to_string(), QEMU]);
    qemu.args("-accel tcg -smp 2 -m 4G -nic none -nodefaults -display none -no-reboot".split(' '));
    qemu.args(["-serial", "stdio", "-append", &kernel_options]);
    qemu.args(["-kernel", &format!("{BOOT_FILES}/vmlinuz"), "-initrd", "initramfs.cpio"])
        .current_dir(work);
    qemu.args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,multidevs=remap"]);
    let ended = Ended::from(qemu.output().unwrap());
    ended.stdout + &ended.stderr
}
