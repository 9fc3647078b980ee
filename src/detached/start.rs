//! Forks the server and the worker of a detached session.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{Winsize, tcsetwinsize};

use super::Directory;
use super::log::Log;
use super::server::{Resources, Server};
use crate::error::{Context, Result};
use crate::lease::SessionInfo;
use crate::sys::command::fork;
use crate::sys::pty::Pty;
use crate::sys::signals::{BlockedSignals, SignalSet, Signals, shell_status, use_default_action};
use crate::sys::startup;
use crate::ui;

const FAILURE: &str = "cannot detach the session";
/// The size of the pty until a terminal resumes the session.
const SIZE: Winsize = Winsize { ws_row: 24, ws_col: 250, ws_xpixel: 0, ws_ypixel: 0 };

pub struct DetachOptions {
    pub info: SessionInfo,
    /// The worker opens a box, which lists the session in `ps`.
    pub has_box: bool,
    /// The user's commands may run the program before the first prompt.
    pub may_run_at_once: bool,
    pub idle_timeout: Duration,
}

/// Tells the caller of [`detach`] which process it now is.
pub enum Forked {
    /// It must run cuda-gdb, and give `console.py` this token.
    Worker { token: String },
    /// It must exit with this status.
    Done(u8),
}

/// The process that the user has started prints the session's name once the debugger is ready.
///
/// # Safety
///
/// The process must have only one thread, and must own no descriptor that it has inherited.
pub unsafe fn detach(options: DetachOptions) -> Result<Forked> {
    use_default_action(Signal::CHILD);
    let (ours, servers) = UnixStream::pair().context(FAILURE)?;
    // SAFETY: the caller has only one thread.
    if let Some(server) = unsafe { fork() }.context(FAILURE)? {
        drop(servers);
        return wait_until_ready(server, ours, &options.info).map(Forked::Done);
    }
    drop(ours);
    leave_caller().context(FAILURE)?;
    let (directory, clients) = Directory::create(&options.info)?;
    let log = Log::create(&directory.0).context(FAILURE)?;
    let (pty, master) = Pty::open().context(FAILURE)?;
    let (token, server) = (format!("{:032x}", fastrand::u128(..)), process::getpid());
    let blocked = BlockedSignals::new([Signal::CHILD, Signal::TERM]);
    // SAFETY: there is still only one thread.
    let Some(worker) = unsafe { fork() }.context(FAILURE)? else {
        drop(blocked);
        return become_worker(&pty, server).context(FAILURE).map(|()| Forked::Worker { token });
    };
    let signals =
        Signals::catch([Signal::CHILD, Signal::TERM, Signal::INT, Signal::HUP]).context(FAILURE)?;
    drop(blocked);
    let announcement = (!options.has_box).then(|| options.info.announce()).transpose()?;
    rustix::io::ioctl_fionbio(&master, true).context(FAILURE)?;
    // A server that stayed in the user's directory would keep its file system busy.
    std::env::set_current_dir("/").context(FAILURE)?;
    let caller = Some(servers);
    let resources =
        Resources { worker, master, directory, log, clients, announcement, caller, signals };
    Server::new(resources, options, &token).run().context(FAILURE).map(Forked::Done)
}

/// If the session fails to start, returns the status of the server, which has shown the error.
fn wait_until_ready(server: Pid, mut socket: UnixStream, info: &SessionInfo) -> Result<u8> {
    if socket.read_exact(&mut [0]).is_ok() {
        return ui::report([info.name.to_string()]).map(|()| 0);
    }
    let ended = process::waitpid(Some(server), WaitOptions::empty()).context(FAILURE)?;
    let status = ended.map_or(0, |(_, status)| shell_status(ExitStatus::from_raw(status.as_raw())));
    if status == 0 {
        return Err(crate::error::Error::new("cuda-gdb ended before it showed a prompt")
            .hint("leave out --detach, or the command that quits"));
    }
    Ok(status)
}

/// Gives up the caller's terminal, signal settings and open files, except standard error.
fn leave_caller() -> io::Result<()> {
    process::setsid()?;
    SignalSet::default().block_only();
    SignalSet::of([Signal::PIPE]).ignore_only();
    for descriptor in startup::close_descriptors_on_exec() {
        // SAFETY: nothing in this process owns a descriptor that it has inherited.
        unsafe { libc::close(descriptor) };
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
}

fn become_worker(pty: &Pty, server: Pid) -> io::Result<()> {
    // Nothing could reach a session whose server has been killed.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(server) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    if !io::stderr().is_terminal() {
        ui::use_plain_text();
    }
    process::setsid()?;
    process::ioctl_tiocsctty(&pty.slave)?;
    tcsetwinsize(&pty.slave, SIZE)?;
    dup2_stdin(&pty.slave).and(dup2_stdout(&pty.slave)).and(dup2_stderr(&pty.slave))?;
    startup::forget();
    Ok(())
}
