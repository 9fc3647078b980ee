//! Ends an attached cuda-gdb without harming the process that it is attached to.
//!
//! cuda-gdb removes its breakpoints only if it quits while the process is stopped. After a hang-up
//! or SIGTERM at any other time, the process crashes at its next breakpoint. So the debugger gets a
//! second, hidden terminal. Through that terminal, init (the debugger's parent) can stop the
//! process and detach at any moment.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::{ioctl_fionbio, read, write};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use super::pty::Pty;
use crate::probe::process::{Stat, is_traced};
use crate::sys::poll::{Interest, readable, wait};

/// Reading the symbols of a large program can take this long, and must not be interrupted.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(120);
const DETACH_TIMEOUT: Duration = Duration::from_secs(5);
const QUIT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Prepares the debugger for the detach. Init stops the process with SIGURG, which does no harm if
/// it is still pending afterwards. The hook turns `continue` into a detach, because a user's script
/// may continue the process after each stop.
const PREPARE: &str = "handle SIGURG stop nopass\ndefine hook-continue\ndetach\nend\n";
/// Detaches only from a stopped process: `0 * $pc` adds nothing, but fails while the process runs.
const DETACH_IF_STOPPED: &str = "eval \"detach inferiors %d\", $_inferior + 0 * (long) $pc\n";

pub struct Attachment {
    target: Pid,
    /// Readable once the target's session is about to end.
    session_end: Option<OwnedFd>,
    /// The hidden terminal, and its master.
    control: (Pty, OwnedFd),
    /// The master of the debugger's visible pty. While init holds this copy, the debugger gets no
    /// hang-up when the user's terminal closes.
    pub console: Option<OwnedFd>,
    /// The debugger has finished attaching, and has written to the hidden terminal.
    is_ready: bool,
}

impl Attachment {
    pub fn new(target: Pid, session_end: Option<OwnedFd>) -> io::Result<Self> {
        let control = Pty::open()?;
        ioctl_fionbio(&control.1, true)?;
        Ok(Self { target, session_end, control, console: None, is_ready: false })
    }

    /// Adds the hidden terminal to the debugger's command line. `pipe … | :` discards the message
    /// that `new-ui` prints.
    pub fn add_control_terminal(&self, argv: &mut Vec<OsString>) {
        let command = format!("pipe new-ui mi {} | :", self.control.0.path.display());
        argv.splice(1..1, ["-ex".into(), command.into()]);
    }

    /// What to wait for: output on the hidden terminal, and the end of the target's session.
    pub fn interests(&self) -> [Interest<'_>; 2] {
        [readable(&self.control.1), self.session_end.as_ref().and_then(readable)]
    }

    /// The debugger would block if nobody read its output.
    pub fn discard_output(&mut self) {
        self.is_ready |= discard(&self.control.1);
    }

    /// Tells the target's session that it need not wait for this debugger. If the debugger must
    /// detach first, this does nothing and returns false.
    pub fn allow_session_end(&mut self) -> bool {
        self.session_end.take_if(|_| !is_traced(self.target));
        self.session_end.is_none()
    }

    /// Makes the debugger detach and quit. Returns when it has quit, or when the time is up.
    pub fn detach(&mut self, debugger: Pid) {
        let target = self.target;
        let is_alive = || Stat::of(target).is_some_and(|stat| !stat.is_zombie);
        let is_running = || matches!(waitpid(Some(debugger), WaitOptions::NOHANG), Ok(None));
        let _ = kill_process_group(debugger, Signal::CONT);

        self.repeat(ATTACH_TIMEOUT, |this| !this.is_ready && is_traced(target) && is_running());
        let _ = write(&self.control.1, PREPARE.as_bytes());
        self.repeat(DETACH_TIMEOUT, |this| {
            let is_attached = is_traced(target) && is_alive() && is_running();
            if is_attached {
                let _ = write(&this.control.1, DETACH_IF_STOPPED.as_bytes());
                let _ = kill_process(target, Signal::URG);
            }
            is_attached
        });
        // If the debugger is still attached, it is busy with a long command, so its target is
        // stopped. SIGTERM then does no harm.
        if is_running() {
            let _ = kill_process_group(debugger, Signal::TERM);
        }
        self.repeat(QUIT_TIMEOUT, |_| is_running());
    }

    /// Calls `step` at short intervals, until it returns false or the time is up.
    fn repeat(&mut self, timeout: Duration, mut step: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline && step(self) {
            let next = Instant::now() + RETRY_INTERVAL;
            while let Some(left) = next.checked_duration_since(Instant::now()) {
                let console = self.console.as_ref().and_then(readable);
                let _ = wait([readable(&self.control.1), console], Some(left));
                self.discard_output();
                self.console.as_ref().map(discard);
            }
        }
    }
}

/// Reads from a non-blocking descriptor. Returns whether there was anything to read.
fn discard(source: &OwnedFd) -> bool {
    read(source, &mut [0; 16384]).is_ok_and(|count| count > 0)
}
