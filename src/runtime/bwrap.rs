//! bubblewrap: no daemon and no root.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::{Mirror, Network};
use crate::error::{Error, Result};
use crate::plan::editor::HOST_PTYS;
use crate::plan::{Layout, inside};
use crate::probe::mounts::Mount;
use crate::sys::fs::read_line;
use crate::toolchain::{InUse, Pinned};
use crate::ui::Ui;

/// The host's, which its security policy may know by path, or else the pinned one.
pub fn find(mirror: Option<&Mirror>, ui: Ui) -> Result<(PathBuf, Option<InUse>)> {
    // A package can name its own at build time, as the Nix one does.
    let packaged = option_env!("CUDABOX_BWRAP").map(PathBuf::from);
    if let Some(program) = which::which("bwrap").ok().or(packaged) {
        return Ok((std::path::absolute(&program).unwrap_or(program), None));
    }
    let fetch = || {
        let pinned = Pinned::bubblewrap()?;
        Ok((pinned.program(), Some(pinned.provide(mirror, ui)?)))
    };
    fetch().map_err(|error: Error| error.hint("or install your distribution's bubblewrap"))
}

/// Not `--die-with-parent`: that misses an early death, and would kill init before it has reaped.
pub fn command(program: &Path, layout: &Layout) -> Command {
    let mut command = Command::new(program);
    command.args(["--unshare-user-try", "--unshare-ipc", "--cap-drop", "ALL", "--bind", "/", "/"]);
    if !layout.shares_process_ids {
        command.args(["--unshare-pid", "--as-pid-1", "--proc", "/proc"]);
    }
    command.args((layout.network == Network::None).then_some("--unshare-net"));
    command.args(["--dev", "/dev"]);
    command.args(["--tmpfs", "/dev/shm", "--mqueue", "/dev/mqueue", "--tmpfs", inside::OWN]);
    for node in &layout.devices {
        command.arg("--dev-bind").args([node, node]);
    }
    for mount in &layout.mounts {
        command.arg(match mount {
            Mount { read_only: true, .. } => "--ro-bind",
            Mount { source, .. } if source == Path::new(HOST_PTYS) => "--dev-bind",
            // An entry of the host's /tmp may be gone by now.
            _ => "--bind-try",
        });
        command.args([&mount.source, &mount.target]);
    }
    command.args(["--chdir", "/", inside::INIT]);
    command
}

/// The settings that forbid user namespaces, each with the value that does so and one that does not.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

pub fn explain(said: Error) -> Error {
    let is_denial = ["namespace", "uid map", "not permitted", "Permission denied"]
        .iter()
        .any(|sign| said.message.contains(sign));
    let said = Error::new(said.message.trim_start_matches("bwrap: "));
    if !is_denial {
        return said.hint("--dry-run shows what it was asked to mount");
    }
    let is_set = |(name, forbidding, _): &(&str, &str, &str)| {
        read_line(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_some_and(|it| it == *forbidding)
    };
    match SWITCHES.into_iter().find(is_set) {
        Some((name, ..)) if name.contains("apparmor") => {
            Error::new(format!("AppArmor forbids it user namespaces ({name} is 1)")).hint(
                "an administrator can enable the bwrap-userns-restrict profile, \
                 or give bwrap a profile with the rule `userns,`",
            )
        }
        Some((name, forbidding, allowing)) => {
            Error::new(format!("user namespaces are switched off ({name} is {forbidding})"))
                .hint(format!("an administrator can run `sysctl {name}={allowing}`"))
        }
        None => said.hint(
            "inside a container, start that container with --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
        ),
    }
}
