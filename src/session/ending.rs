//! How a command has ended, and how cudabox then ends, so that Ctrl-C stops the caller's loop too.

use std::fs::File;

use rustix::process::{self, Signal};
use rustix::termios::tcgetpgrp;

pub struct Ending {
    pub status: u8,
    /// Present if the command died of a SIGINT that came through cudabox.
    pub interrupt: Option<Interrupt>,
}

#[derive(Clone, Copy)]
pub enum Interrupt {
    /// As a key, which cudabox's caller has not seen.
    Relayed,
    /// As a signal.
    Forwarded,
}

impl From<u8> for Ending {
    fn from(status: u8) -> Self {
        Self { status, interrupt: None }
    }
}

impl Ending {
    /// Call this once all is cleared away, and signals are no longer caught.
    /// A shell leaves a loop only if its command has died of
    /// SIGINT, and reports that as 130 too. A caller with no keyboard gets the plain status.
    pub fn pass_on(self) -> u8 {
        let _ = match self.interrupt.filter(|_| is_a_callers_foreground_job()) {
            Some(Interrupt::Relayed) => process::kill_current_process_group(Signal::INT),
            Some(Interrupt::Forwarded) => process::kill_process(process::getpid(), Signal::INT),
            None => Ok(()),
        };
        self.status
    }
}

fn is_a_callers_foreground_job() -> bool {
    process::getsid(None) != Ok(process::getpid())
        && File::open("/dev/tty")
            .is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(process::getpgrp()))
}
