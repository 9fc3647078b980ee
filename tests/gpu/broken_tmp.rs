//! Three states of `/tmp` that break bare cuda-gdb, each in a mount namespace of its own.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use crate::support::Ready;
use crate::support::namespace::{Change, run_as};
use crate::support::run::Run;
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("survives_another_users_tmp_pid", survives_another_users_tmp_pid),
    ("survives_another_users_cuda_dbg", survives_another_users_cuda_dbg),
    ("survives_a_noexec_tmp", survives_a_noexec_tmp),
];

const STOPPED_IN_KERNEL: &str = "Switching focus to CUDA kernel";

fn survives_another_users_tmp_pid(workspace: &Workspace) -> Ready {
    compare(workspace, false, |tmp| {
        let last = fs::read_to_string("/proc/loadavg").unwrap();
        let last: u32 = last.split_whitespace().last().unwrap().parse().unwrap();
        // Every PID that the program could get, in the box or outside it.
        (1..1000).chain(last..last + 5000).for_each(|pid| private(&tmp.join(pid.to_string())));
    })
}

fn survives_another_users_cuda_dbg(workspace: &Workspace) -> Ready {
    compare(workspace, false, |tmp| private(&tmp.join("cuda-dbg")))
}

fn survives_a_noexec_tmp(workspace: &Workspace) -> Ready {
    compare(workspace, true, |_| ())
}

fn private(directory: &Path) {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).unwrap();
}

fn compare(workspace: &Workspace, noexec: bool, damage: impl Fn(&Path)) -> Ready {
    let user = workspace.other_user(0)?;
    which::which("cuda-gdb").map_err(|_| "needs a bare cuda-gdb on PATH")?;
    workspace.build("bitreverse")?;
    let [clean, broken] = ["clean", "broken"].map(|name| {
        let directory = workspace.directory.path().join(name);
        fs::create_dir(&directory).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o1777)).unwrap();
        directory
    });

    let debug = |mut command: Command, tmp: &Path, noexec: bool| {
        let mut changes = vec![Change::Bind(tmp.into(), "/tmp".into())];
        changes.extend(noexec.then(|| Change::NoExec("/tmp".into())));
        run_as(&mut command, changes, Some(user.identity.clone()));
        command.args(["--batch", "--ex", "break reverse_bits", "--ex", "run", "./bitreverse"]);
        command.env_remove("TMPDIR").env("HOME", &user.home).run()
    };
    let bare = || {
        let mut command = workspace.command("timeout");
        command.args(["--kill-after=2", "12", "cuda-gdb"]);
        command
    };
    debug(bare(), &clean, false).prints(STOPPED_IN_KERNEL);
    damage(&broken);
    debug(bare(), &broken, noexec).never_shows(STOPPED_IN_KERNEL);
    for form in ["private", "host"] {
        let boxed = workspace.boxed(&format!("debug --quiet --tmp {form}"));
        debug(boxed, &broken, noexec).exits(0).prints(STOPPED_IN_KERNEL);
    }
    Ok(())
}
