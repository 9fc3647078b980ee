//! The SSH connection: one login, which all channels share through ssh's `ControlMaster`.

use std::io::BufReader;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use super::protocol::{Handshake, VERSION, read_message};
use crate::error::{Context, Error, Result};
use crate::sys::signals::SignalSet;
use crate::sys::startup;
use crate::text::shell_quoted;

/// Where installers put cudabox. A login that has no terminal often has none of them on `PATH`.
const INSTALL_DIRECTORIES: &str = "$HOME/.local/bin:$HOME/.cargo/bin:$HOME/.venv/bin:\
    $HOME/miniforge3/bin:$HOME/miniconda3/bin:$HOME/anaconda3/bin:/opt/conda/bin";
/// A shell's exit status when it cannot find a command.
const COMMAND_NOT_FOUND: i32 = 127;
/// ssh's exit status after an error of its own.
pub(super) const SSH_FAILED: i32 = 255;

/// A signal to cudabox's process group, as from `timeout`, is meant for the remote command and must
/// not end ssh. These two lists hold the signals that would end ssh.
const KEYBOARD_SIGNALS: [Signal; 2] = [Signal::INT, Signal::QUIT];
const OTHER_SIGNALS: [Signal; 5] =
    [Signal::HUP, Signal::TERM, Signal::USR1, Signal::USR2, Signal::ALARM];

pub struct Connection {
    /// The value of `--host`.
    pub(super) target: String,
    /// The ssh process that owns the connection. Its input and output are the control channel.
    pub(super) master: Child,
    pub(super) control_output: Option<BufReader<ChildStdout>>,
    pub(super) handshake: Handshake,
    socket_directory: TempDir,
}

/// Whether a channel gets a terminal on the remote machine.
pub(super) enum Tty {
    Allocate,
    None,
}

impl Connection {
    /// Logs in, and checks that the remote machine has a compatible cudabox.
    pub fn open(target: &str) -> Result<Self> {
        // Not in TMPDIR: a socket's path must be short, and ssh would expand any % in it.
        let directory = tempfile::Builder::new().prefix("cudabox-ssh").tempdir_in("/tmp");
        let socket_directory = directory.context("cannot make a directory for ssh's socket")?;
        let mut master = master_command(target, &socket_directory)
            .spawn()
            .context("cannot run ssh")
            .map_err(|error| error.hint("install the OpenSSH client"))?;
        let mut control_output = master.stdout.take().map(BufReader::new);
        let other_version = match control_output.as_mut().and_then(read_message::<Handshake>) {
            Some(handshake) if handshake.version == VERSION => {
                let target = target.into();
                return Ok(Self { target, master, control_output, handshake, socket_directory });
            }
            handshake => handshake.map(|it| it.version),
        };
        let status = master.wait().ok().and_then(|status| status.code());
        Err(match (other_version, status) {
            (Some(version), _) => needs_cudabox(
                target,
                &format!("has cudabox {version}, but this machine has {VERSION}"),
            ),
            (None, Some(COMMAND_NOT_FOUND)) => needs_cudabox(target, "has no cudabox"),
            (None, Some(SSH_FAILED) | None) => Error::new(format!("cannot log in to {target}"))
                .hint(format!("ssh printed the reason above; check that `ssh {target}` works")),
            (None, Some(_)) => needs_cudabox(target, "has a cudabox that gave no valid reply"),
        })
    }

    /// The ssh options that open another channel. If the connection is gone, `ProxyCommand=false`
    /// makes ssh fail instead of logging in again.
    pub(super) fn channel_options(&self, tty: Tty) -> Vec<String> {
        let settings =
            ["ControlMaster=no", "ProxyCommand=false", "ClearAllForwardings=yes", "LogLevel=ERROR"];
        let settings = settings.into_iter().flat_map(|setting| ["-o", setting]);
        let tty = match tty {
            Tty::Allocate => "-t",
            Tty::None => "-T",
        };
        let own = settings.chain([tty]).map(String::from);
        common_options(&self.socket_directory).into_iter().chain(own).collect()
    }

    /// A command that runs the remote cudabox on a new channel. The remote shell splits
    /// `arguments`.
    pub(super) fn remote_cudabox(&self, tty: Tty, arguments: &str) -> Command {
        let cudabox = shell_quoted(&[self.handshake.executable.clone().into()]);
        let mut command = Command::new("ssh");
        command.args(self.channel_options(tty)).args(["--", &self.target]);
        command.arg(format!("exec {}{cudabox} {arguments}", ignore_same_signals()));
        let blocked = SignalSet::of(OTHER_SIGNALS.into_iter().chain(KEYBOARD_SIGNALS));
        // SAFETY: changing the signal mask is async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                blocked.block_only();
                Ok(())
            });
        }
        command
    }

    /// The directory that holds synced projects on the remote machine.
    pub(super) fn sync_directory(&self) -> Result<&Path> {
        self.handshake.sync_directory.as_deref().ok_or_else(|| {
            Error::new(format!("cannot create a directory for synced projects on {}", self.target))
                .hint("on that machine, set XDG_DATA_HOME to a directory that you can write to")
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The master would not exit by itself while any forwarded port is in use.
        let _ = self.master.kill();
        let _ = self.master.wait();
    }
}

/// The remote command of the control channel. `sh -c` makes it work when the login shell is fish or
/// csh.
fn server_command() -> String {
    // The two homes may have the same virtual environment.
    let in_home = |program: PathBuf| {
        let directory = program.parent()?.strip_prefix(dirs::home_dir()?).ok()?.to_str()?;
        let is_plain =
            directory.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
        is_plain.then(|| format!(":$HOME/{directory}"))
    };
    let own = crate::sys::fs::own_program().ok().and_then(in_home).unwrap_or_default();
    // `uvx` keeps its copy only in its cache.
    format!(
        "sh -c 'PATH=\"$PATH:{INSTALL_DIRECTORIES}{own}\"; \
         command -v cudabox >/dev/null && exec cudabox box-host; \
         uvx --offline cudabox --version >/dev/null 2>&1 && exec uvx --offline cudabox box-host; \
         exit {COMMAND_NOT_FOUND}'"
    )
}

fn master_command(target: &str, socket_directory: &TempDir) -> Command {
    let mut command = Command::new("ssh");
    command.args(["-T", "-o", "ControlMaster=yes", "-o", "ControlPersist=no"]);
    command.args(common_options(socket_directory));
    command.args(["-o", "ServerAliveInterval=15", "-o", "ConnectTimeout=30"]);
    command.args(["--", target, &server_command()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    // Keyboard signals are ignored, not blocked, so that they can still end a password prompt.
    let ignored = SignalSet(startup::ignored_signals().0 | SignalSet::of(KEYBOARD_SIGNALS).0);
    // SAFETY: all these calls are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            SignalSet::of(OTHER_SIGNALS).block_only();
            ignored.ignore_only();
            // The connection must close when cudabox dies, so that the remote session ends too.
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    command
}

/// A prefix for a remote command. If some signals were ignored when this process started, as under
/// `nohup`, the prefix makes the command ignore them too.
fn ignore_same_signals() -> String {
    // A process that ignores SIGCHLD cannot read the exit status of its children.
    let is_inherited =
        |&it: &Signal| it != Signal::CHILD && startup::ignored_signals().contains(it);
    let signals = (1..32).filter_map(Signal::from_named_raw).filter(is_inherited);
    let numbers: String = signals.map(|signal| format!(" {}", signal.as_raw())).collect();
    if numbers.is_empty() {
        return String::new();
    }
    format!(r#"sh -c 'trap ""{numbers}; exec "$0" "$@"' "#)
}

fn common_options(socket_directory: &TempDir) -> [String; 6] {
    let socket = socket_directory.path().join("socket").display().to_string();
    ["-S", &socket, "-e", "none", "-o", "RemoteCommand=none"].map(Into::into)
}

fn needs_cudabox(target: &str, problem: &str) -> Error {
    let own =
        crate::sys::fs::own_program().map_or("cudabox".into(), |path| shell_quoted(&[path.into()]));
    Error::new(format!("{target} {problem}"))
        .hint("to install this machine's cudabox there, run:")
        .verbatim([format!("ssh {target} 'mkdir -p .local/bin && cd .local/bin && rm -f cudabox && cat >cudabox && chmod +x cudabox' <{own}")])
}
