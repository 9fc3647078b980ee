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

use crate::probe::process::{Stat, is_traced};
use crate::sys::poll::{Interest, readable, wait};
use crate::sys::pty::Pty;

/// Reading the symbols of a large program can take this long, and must not be interrupted.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(120);
const DETACH_TIMEOUT: Duration = Duration::from_secs(30);
const QUIT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Turns `continue` into a detach, because a user's script may continue the process after each stop.
const CONTINUE_HOOK: &str = "define hook-continue\ndetach\nend\n";
/// This command fails while the process is running.
const CHECK_STOPPED: &str = "output $pc";
/// Init stops the process with SIGURG, which does no harm if it is still pending after the detach.
const STOP_ON_SIGNAL: &str = "handle SIGURG stop nopass";
/// To detach, cuda-gdb lets the process run briefly. A stop during that time crashes the process.
const IGNORE_SIGNAL: &str = "handle SIGURG nostop noprint";
/// Detaches only from a stopped process: `0 * $pc` adds nothing, but fails while the process runs.
const DETACH_IF_STOPPED: &str = "eval \"detach inferiors %d\", $_inferior + 0 * (long) $pc";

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
    /// The number that identifies the latest command on the hidden terminal.
    token: u32,
}

impl Attachment {
    pub fn new(target: Pid, session_end: Option<OwnedFd>) -> io::Result<Self> {
        let control = Pty::open()?;
        ioctl_fionbio(&control.1, true)?;
        Ok(Self { target, session_end, control, console: None, is_ready: false, token: 0 })
    }

    /// Adds the hidden terminal to the debugger's command line. `pipe` discards the message
    /// that `new-ui` prints.
    pub fn add_control_terminal(&self, argv: &mut Vec<OsString>) {
        let command = format!("pipe new-ui mi {} | read line", self.control.0.path.display());
        argv.splice(1..1, ["-ex".into(), command.into()]);
    }

    /// What to wait for: output on the hidden terminal, and the end of the target's session.
    pub fn interests(&self) -> [Interest<'_>; 2] {
        [readable(&self.control.1), self.session_end.as_ref().and_then(readable)]
    }

    /// The debugger would block if nobody read its output.
    pub fn read_output(&mut self) -> Vec<u8> {
        let output = read_available(&self.control.1);
        self.is_ready |= !output.is_empty();
        output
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
        let is_running = || matches!(waitpid(Some(debugger), WaitOptions::NOHANG), Ok(None));
        let is_alive = || Stat::of(target).is_some_and(|stat| !stat.is_zombie);
        let is_attached = || is_traced(target) && is_alive() && is_running();
        let _ = kill_process_group(debugger, Signal::CONT);

        let may_be_attaching = for_at_most(ATTACH_TIMEOUT, is_attached);
        while !self.is_ready && may_be_attaching() {
            self.wait_for_output();
        }
        let _ = write(&self.control.1, CONTINUE_HOOK.as_bytes());
        let must_detach = for_at_most(DETACH_TIMEOUT, is_attached);
        while must_detach() {
            if self.execute(CHECK_STOPPED, &must_detach) {
                self.execute(IGNORE_SIGNAL, &must_detach);
                // cuda-gdb still has work to do after the process has stopped being traced.
                self.execute(DETACH_IF_STOPPED, for_at_most(DETACH_TIMEOUT, is_running));
            } else if self.execute(STOP_ON_SIGNAL, &must_detach) {
                let _ = kill_process(target, Signal::URG);
                std::thread::sleep(RETRY_INTERVAL);
            }
        }
        // If the debugger is still attached, it is busy with a long command, so its target is
        // stopped. SIGTERM then does no harm.
        if is_running() {
            let _ = kill_process_group(debugger, Signal::TERM);
        }
        let is_quitting = for_at_most(QUIT_TIMEOUT, is_running);
        while is_quitting() {
            self.wait_for_output();
        }
    }

    /// Gives the debugger a command, and waits for the answer for as long as `may_wait` holds.
    /// Returns whether the command succeeded.
    fn execute(&mut self, command: &str, may_wait: impl Fn() -> bool) -> bool {
        self.token += 1;
        let _ = write(&self.control.1, format!("{}{command}\n", self.token).as_bytes());
        let (answer, mut output) = (format!("\n{}^", self.token), Vec::new());
        while may_wait() {
            output.extend(self.wait_for_output());
            let start = memchr::memmem::find(&output, answer.as_bytes());
            // The answer is `done`, `running` or `error`.
            if let Some(&first_letter) = start.and_then(|start| output.get(start + answer.len())) {
                return first_letter != b'e';
            }
        }
        false
    }

    /// Waits briefly, and returns what the debugger has written to the hidden terminal. What it has
    /// written to the user's terminal is discarded.
    fn wait_for_output(&mut self) -> Vec<u8> {
        let console = self.console.as_ref().and_then(readable);
        let _ = wait([readable(&self.control.1), console], Some(RETRY_INTERVAL));
        self.console.as_ref().map(read_available);
        self.read_output()
    }
}

/// A condition that holds while `condition` does, but not for longer than `timeout` from now.
fn for_at_most(timeout: Duration, condition: impl Fn() -> bool) -> impl Fn() -> bool {
    let deadline = Instant::now() + timeout;
    move || Instant::now() < deadline && condition()
}

/// Reads from a non-blocking descriptor.
fn read_available(source: &OwnedFd) -> Vec<u8> {
    let mut chunk = [0; 16384];
    read(source, &mut chunk).map_or(Vec::new(), |count| chunk[..count].into())
}
