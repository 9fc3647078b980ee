//! Tells cudabox's caller, usually a shell, how the command ended.

use std::fs::File;

use rustix::process::{self, Signal};

use crate::protocol::Exit;
use crate::sys::job_control::{is_in_foreground, session_id};
use crate::sys::signals::status_after;

/// How a command ended.
#[derive(Clone, Copy)]
pub struct JobExit {
    exit: Exit,
    /// Present if the command died of a SIGINT that came through cudabox.
    interrupt: Option<Interrupt>,
}

/// How Ctrl-C reached the command.
#[derive(Clone, Copy)]
pub enum Interrupt {
    /// As a key on the box's pty. cudabox's caller has not been signalled.
    Key,
    /// As a signal that cudabox received.
    Signal,
}

impl JobExit {
    /// `interrupt` says how Ctrl-C reached the command, or is `None` if there was no Ctrl-C.
    pub fn new(exit: Exit, interrupt: Option<Interrupt>) -> Self {
        Self { exit, interrupt: interrupt.filter(|_| exit.died_of_sigint) }
    }

    pub fn killed() -> Self {
        Self::new(status_after(Signal::KILL.as_raw()).into(), None)
    }

    /// As a shell reports it: 128 + N if signal N ended the command.
    pub fn status(self) -> u8 {
        self.exit.status
    }

    pub(super) fn is_teardown_pending(self) -> bool {
        self.exit.is_teardown_pending
    }

    /// Returns the exit status. Call this last, because it may not return.
    ///
    /// If Ctrl-C killed the command, cudabox dies of SIGINT too, because a shell breaks out of a
    /// loop only if its child died of that signal. A caller that has no terminal gets the status
    /// 130 instead.
    pub fn pass_to_caller(self) -> u8 {
        let _ = match self.interrupt.filter(|_| is_foreground_job()) {
            Some(Interrupt::Key) => process::kill_current_process_group(Signal::INT),
            Some(Interrupt::Signal) => process::kill_process(process::getpid(), Signal::INT),
            None => Ok(()),
        };
        self.exit.status
    }
}

/// Whether cudabox is in the foreground of a terminal whose session leader is another program, such
/// as a shell.
fn is_foreground_job() -> bool {
    session_id() != Some(process::getpid())
        && File::open("/dev/tty").is_ok_and(|terminal| is_in_foreground(terminal) == Some(true))
}
