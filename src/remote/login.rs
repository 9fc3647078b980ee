//! The one login, and the further channels that share it.

use std::io::BufReader;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::libc;
use nix::sys::signal::{SIGALRM, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SigSet};
use tempfile::TempDir;

use super::{Greeting, RELEASE, hear};
use crate::error::{Context, Error, Result};
use crate::probe;

/// In a form that fish and csh pass on too. A login with no terminal often has a short `PATH`.
const ANSWER: &str =
    r#"sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin"; exec cudabox box-host'"#;
const NOT_FOUND: i32 = 127;
pub(super) const SSH_FAILED: i32 = 255;

pub struct Login {
    pub(super) target: String,
    pub(super) master: Child,
    pub(super) replies: BufReader<ChildStdout>,
    pub(super) greeting: Greeting,
    directory: TempDir,
}

impl Login {
    pub fn to(target: &str) -> Result<Self> {
        // A socket's path must be short, and ssh would expand a % in it.
        let directory = tempfile::Builder::new().prefix("cudabox-ssh").tempdir_in(probe::tmp::TMP);
        let directory = directory.context("cannot make a directory for ssh's socket")?;
        let mut command = Command::new("ssh");
        command
            .args(["-T", "-o", "ControlMaster=yes", "-o", "ControlPersist=no"])
            .args(shared_options(&directory));
        command.args([
            "-o",
            "ServerAliveInterval=15",
            "-o",
            "ConnectTimeout=30",
            "--",
            target,
            ANSWER,
        ]);
        // SAFETY: these calls are async-signal-safe.
        unsafe {
            shield(&mut command).pre_exec(|| {
                // Ignored and not blocked, so that they still end a password prompt.
                libc::signal(libc::SIGINT, libc::SIG_IGN);
                libc::signal(libc::SIGQUIT, libc::SIG_IGN);
                // Once cudabox is gone, so is the connection.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let master = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut master =
            master.context("cannot run ssh").map_err(|it| it.hint("install OpenSSH's client"))?;
        let mut replies = master
            .stdout
            .take()
            .map(BufReader::new)
            .ok_or_else(|| Error::new("ssh has no output"))?;
        let problem = match hear::<Greeting>(&mut replies) {
            Some(greeting) if greeting.release == RELEASE => {
                return Ok(Self { target: target.into(), master, replies, greeting, directory });
            }
            Some(Greeting { release, .. }) => {
                Some(format!("has cudabox {release}, and this is {RELEASE}"))
            }
            None => None,
        };
        let status = master.wait().ok().and_then(|status| status.code());
        Err(match (problem, status) {
            (Some(problem), _) => needs_cudabox(target, &problem),
            (None, Some(NOT_FOUND)) => needs_cudabox(target, "has no cudabox"),
            (None, Some(SSH_FAILED) | None) => Error::new(format!("cannot log in to {target}"))
                .hint(format!("ssh has said why above; see that `ssh {target}` works")),
            (None, Some(_)) => needs_cudabox(target, "has a cudabox that does not answer this one"),
        })
    }

    /// The words for another channel, up to the target. It never logs in again by itself.
    pub(super) fn channel(&self) -> Vec<String> {
        let own =
            ["ControlMaster=no", "ProxyCommand=false", "ClearAllForwardings=yes", "LogLevel=ERROR"];
        let own = own.into_iter().flat_map(|option| ["-o".into(), option.into()]);
        ["ssh".into()].into_iter().chain(shared_options(&self.directory)).chain(own).collect()
    }

    /// The far machine's cudabox with these words, on another channel.
    pub(super) fn far_cudabox(&self, terminal: &str, words: &str) -> Command {
        let (ssh, far) =
            (self.channel(), crate::text::shell_quoted(&[self.greeting.cudabox.clone().into()]));
        let mut command = Command::new(&ssh[0]);
        command.args(&ssh[1..]).args([
            terminal,
            "--",
            &self.target,
            &format!("exec {far} {words}"),
        ]);
        shield(&mut command);
        command
    }

    /// Where synced projects go on the far machine.
    pub(super) fn copies(&self) -> Result<&PathBuf> {
        self.greeting.copies.as_ref().ok_or_else(|| {
            Error::new(format!("you have no writable home on {}", self.target))
                .hint("set XDG_DATA_HOME there")
        })
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        // A master lingers for as long as any forwarded connection is open.
        let _ = self.master.kill();
        let _ = self.master.wait();
    }
}

/// A signal to cudabox's whole group, as from `timeout`, is for the far command and not for ssh.
fn shield(command: &mut Command) -> &mut Command {
    let signals = SigSet::from_iter([SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]);
    // SAFETY: changing the signal mask is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(signals.thread_block()?)) }
}

fn shared_options(directory: &TempDir) -> [String; 6] {
    let socket = directory.path().join("socket").display().to_string();
    ["-S", &socket, "-e", "none", "-o", "RemoteCommand=none"].map(Into::into)
}

fn needs_cudabox(target: &str, problem: &str) -> Error {
    let own = crate::sys::fs::own_program()
        .map_or("cudabox".into(), |path| crate::text::shell_quoted(&[path.into()]));
    Error::new(format!("{target} {problem}"))
        .hint("to install this very one there, run:")
        .verbatim([format!("ssh {target} 'mkdir -p .local/bin && cd .local/bin && rm -f cudabox && cat >cudabox && chmod +x cudabox' <{own}")])
}
