//! Finds out whether user namespaces are forbidden, and by what.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::error::{self, Error, Result};
use crate::sys::fs::read_line;

/// The kernel settings that can forbid user namespaces: each one's name, the value that forbids
/// them, and a value that allows them.
const SWITCHES: [(&str, &str, &str); 2] =
    [("user.max_user_namespaces", "0", "15000"), ("kernel.unprivileged_userns_clone", "0", "1")];
const APPARMOR: &str = "kernel.apparmor_restrict_unprivileged_userns";

/// Has a child process do what bubblewrap does first.
pub fn try_to_create() -> Result<()> {
    let enter = || -> io::Result<()> {
        // SAFETY: the descriptor table is not among what is unshared.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    };
    let mut command = Command::new("/bin/sh");
    // SAFETY: the closure makes only system calls.
    let status = unsafe { command.args(["-c", ":"]).env_clear().pre_exec(enter) }.status();
    // At its limit on namespaces the kernel reports a full disk, so `context` would add a wrong hint.
    let failure = |error| Error::new("cannot create a namespace").cause(error::text_of(&error));
    status.map(drop).map_err(|error| add_cause_and_remedy(failure(error)))
}

/// For an error that says that a namespace or a mount was refused.
pub fn add_cause_and_remedy(error: Error) -> Error {
    let setting = |name: &str| read_line(format!("/proc/sys/{}", name.replace('.', "/")));
    explain(error, is_in_container(), |name, value| setting(name).is_some_and(|it| it == value))
}

/// `is` says whether a kernel setting has a value.
fn explain(error: Error, is_in_container: bool, is: impl Fn(&str, &str) -> bool) -> Error {
    if let Some((name, forbidding, allowing)) = SWITCHES.into_iter().find(|it| is(it.0, it.1)) {
        error
            .cause(format!("user namespaces are switched off ({name} is {forbidding})"))
            .hint(format!("an administrator can run `sysctl {name}={allowing}`"))
    // A container shows its host's AppArmor setting, but has restrictions of its own.
    } else if is_in_container {
        error.cause("this container forbids namespaces").hint(
            "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
        )
    } else if is(APPARMOR, "1") {
        error.cause(format!("AppArmor forbids user namespaces ({APPARMOR} is 1)")).hint(
            "an administrator can install the distribution's bubblewrap, and enable its AppArmor profile bwrap-userns-restrict",
        )
    } else {
        error.hint("ask an administrator to allow user namespaces")
    }
}

fn is_in_container() -> bool {
    let files =
        ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io", "/.singularity.d"];
    let variables = ["KUBERNETES_SERVICE_HOST", "container"];
    files.iter().any(|it| Path::new(it).exists())
        || variables.iter().any(|it| std::env::var_os(it).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apparmor_is_blamed_only_outside_a_container() {
        for (is_in_container, remedy) in [(false, "bwrap-userns-restrict"), (true, "seccomp=")] {
            let error =
                explain(Error::new("its own words"), is_in_container, |name, _| name == APPARMOR);
            assert!(
                error.summary().starts_with("its own words: ")
                    && error.hints.concat().contains(remedy)
            );
        }
    }
}
