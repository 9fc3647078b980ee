//! The bubblewrap runtime, which needs no daemon and no root.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::{Mirror, Network};
use crate::error::{Error, Result};
use crate::plan::Layout;
use crate::probe::mounts::Mount;
use crate::protocol::{INIT_VERB, inside};
use crate::sys::fs::read_line;
use crate::toolchain::{InUse, Pinned};
use crate::ui::Ui;

/// Prefers the host's `bwrap` to the pinned one (which cudabox downloads), because AppArmor may
/// allow only the host's path.
pub fn find(mirror: Option<&Mirror>, ui: Ui) -> Result<(PathBuf, Option<InUse>)> {
    // A package can name its own `bwrap` at build time, as the Nix package does.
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

/// The box has the host's process IDs. The driver names its sockets after process IDs, so the names
/// in two boxes cannot collide.
///
/// `--die-with-parent` is not used. It misses a parent that dies early, and it would kill init (the
/// box's first process) before init has killed the rest of the box.
pub fn command(program: &Path, layout: &Layout) -> Command {
    let mut command = Command::new(program);
    command.args(["--unshare-user-try", "--cap-drop", "ALL", "--bind", "/", "/", "--dev", "/dev"]);
    command.args((layout.network == Network::None).then_some("--unshare-net"));
    command.args(["--bind-try", "/dev/mqueue", "/dev/mqueue", "--tmpfs", inside::ROOT]);
    for node in &layout.devices {
        command.arg("--dev-bind").args([node, node]);
    }
    for mount in &layout.mounts {
        command.arg(match mount {
            Mount { read_only: true, .. } => "--ro-bind",
            Mount { source, .. } if source.starts_with("/dev") => "--dev-bind-try",
            // An entry of the host's /tmp may have been removed since it was probed.
            _ => "--bind-try",
        });
        command.args([&mount.source, &mount.target]);
    }
    // Make /dev read-only, because a file that is created in the box's own /dev would be lost.
    // Outside a box, creating such a file fails too.
    command.args(["--remount-ro", "/dev", "--chdir", inside::ROOT]);
    command.args(layout.init_argv(".".as_ref())).arg(INIT_VERB).env_clear();
    command
}

/// The kernel settings that can forbid user namespaces: each one's name, the value that forbids
/// them, and a value that allows them.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

/// bubblewrap reports its errors only as text, so that text is examined here.
pub fn explain_failure(message: &str) -> Error {
    let signs = ["namespace", "uid map", "not permitted", "Permission denied"];
    let error = Error::new(message.trim_start_matches("bwrap: "));
    if !signs.iter().any(|sign| message.contains(sign)) {
        return error.hint("--dry-run shows what it was asked to mount");
    }
    let is_set = |(name, forbidding, _): &(&str, &str, &str)| {
        read_line(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_some_and(|it| it == *forbidding)
    };
    match SWITCHES.into_iter().find(is_set) {
        Some((name, ..)) if name.contains("apparmor") => {
            Error::new(format!("AppArmor does not let it create user namespaces ({name} is 1)"))
                .hint(
                    "an administrator can enable the bwrap-userns-restrict profile, \
                 or give bwrap a profile with the rule `userns,`",
                )
        }
        Some((name, forbidding, allowing)) => {
            Error::new(format!("user namespaces are switched off ({name} is {forbidding})"))
                .hint(format!("an administrator can run `sysctl {name}={allowing}`"))
        }
        None => error.hint(
            "inside a container, start that container with --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined",
        ),
    }
}
