//! Three states of `/tmp` that break bare cuda-gdb, each in a mount namespace of its own.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use crate::support::namespace::{Change, Identity, arrange};
use crate::support::run::Run;
use crate::support::{Ready, is_root};
use crate::{Bench, Test};

pub const TESTS: &[Test] = &[
    ("survives_another_users_tmp_pid", survives_another_users_tmp_pid),
    ("survives_another_users_cuda_dbg", survives_another_users_cuda_dbg),
    ("survives_a_noexec_tmp", survives_a_noexec_tmp),
];

/// An ordinary user that needs no account.
const VICTIM: u32 = 61_999;
const STOPPED_IN_KERNEL: &str = "Switching focus to CUDA kernel";

fn survives_another_users_tmp_pid(bench: &Bench) -> Ready {
    compare(bench, false, |tmp| {
        let last = fs::read_to_string("/proc/loadavg").unwrap();
        let last: u32 = last.split_whitespace().last().unwrap().parse().unwrap();
        // Every PID that the program could get, in the box or outside it.
        (1..1000).chain(last..last + 5000).for_each(|pid| private(&tmp.join(pid.to_string())));
    })
}

fn survives_another_users_cuda_dbg(bench: &Bench) -> Ready {
    compare(bench, false, |tmp| private(&tmp.join("cuda-dbg")))
}

fn survives_a_noexec_tmp(bench: &Bench) -> Ready {
    compare(bench, true, |_| ())
}

fn private(directory: &Path) {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).unwrap();
}

fn compare(bench: &Bench, noexec: bool, spoil: impl Fn(&Path)) -> Ready {
    is_root().then_some(()).ok_or("needs root, to be two users")?;
    (bench.runtime != "podman").then_some(()).ok_or("its user has no subordinate IDs")?;
    which::which("cuda-gdb").map_err(|_| "needs a bare cuda-gdb on PATH")?;
    bench.build("bitreverse")?;
    let [home, clean, spoilt] = ["home", "clean", "spoilt"].map(|name| {
        let directory = bench.directory.path().join(name);
        fs::create_dir(&directory).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o1777)).unwrap();
        directory
    });
    chown(&home, Some(VICTIM), None).unwrap();

    let debug = |mut command: Command, tmp: &Path, noexec: bool| {
        let mut changes = vec![Change::Bind(tmp.into(), "/tmp".into())];
        changes.extend(noexec.then(|| Change::NoExec("/tmp".into())));
        let shared = ["/run/docker.sock", "/dev/nvidiactl"].into_iter().flat_map(fs::metadata);
        let groups = shared.map(|file| file.gid()).filter(|&group| group != 0).collect();
        arrange(&mut command, changes, Some(Identity { uid: VICTIM, groups }));
        command.args(["--batch", "--ex", "break reverse_bits", "--ex", "run", "./bitreverse"]);
        command.env_remove("TMPDIR").env("HOME", &home).run()
    };
    let bare = || {
        let mut command = bench.command("timeout");
        command.args(["--kill-after=2", "12", "cuda-gdb"]);
        command
    };
    debug(bare(), &clean, false).prints(STOPPED_IN_KERNEL);
    spoil(&spoilt);
    debug(bare(), &spoilt, noexec).never_shows(STOPPED_IN_KERNEL);
    debug(bench.boxed("debug --quiet"), &spoilt, noexec).exits(0).prints(STOPPED_IN_KERNEL);
    fs::remove_dir_all(format!("/var/tmp/cudabox-{VICTIM}")).unwrap();
    Ok(())
}
