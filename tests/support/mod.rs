//! What both suites use: running commands, driving a terminal, and skipping by name.

pub mod bugs;
pub mod mi;
pub mod namespace;
pub mod run;
pub mod sshd;
pub mod terminal;

use std::time::{Duration, Instant};

use libtest_mimic::{Completion, Trial};
use nix::libc::{SIG_DFL, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, signal};

/// Only a hang takes this long. No test asserts a speed.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// `Err` says what this machine lacks for a test.
pub type Ready = Result<(), String>;

/// A test that cannot run is skipped by name, with the reason. In CI it fails.
pub fn trial(name: String, test: impl FnOnce() -> Ready + Send + 'static) -> Trial {
    // A shell starts a background job ignoring some of these, and every command would inherit that.
    for name in [SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU] {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(name, SIG_DFL) };
    }
    Trial::ignorable_test(name, || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(missing) if std::env::var_os("CI").is_some() => {
            Err(format!("cannot run: {missing}").into())
        }
        Err(missing) => Ok(Completion::ignored_with(missing)),
    })
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn needs_root(purpose: &str) -> Ready {
    is_root().then_some(()).ok_or_else(|| format!("needs root, {purpose}"))
}

pub fn needs_landlock() -> Ready {
    // SAFETY: with these arguments, the call only returns Landlock's version.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) };
    (version >= 2).then_some(()).ok_or("needs the Landlock of Linux 5.19".into())
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(becomes_true(condition), "gave up waiting until {what}");
}

pub fn becomes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIMEOUT / 6;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
