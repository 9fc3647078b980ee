//! Notices that the caller has closed standard input, and that the command is not reading it.
//!
//! An editor ends a debugging session by closing the pipe to the debugger's standard input.
//! cuda-gdb does not notice that while the program is running.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::stdio::stdin;

use crate::sys::poll::Interest;

/// How long the command may go without reading, once the writer has closed the pipe.
const GRACE: Duration = Duration::from_secs(2);

pub enum InputWatch {
    Off,
    Open,
    Closed { unread_bytes: u64, since: Instant },
}

impl InputWatch {
    pub fn new(is_on: bool) -> Self {
        if is_on { Self::Open } else { Self::Off }
    }

    /// Waits only for the pipe to close. Its data is for the command to read.
    pub fn interest(&self) -> Interest<'static> {
        matches!(self, Self::Open).then(|| (stdin(), PollFlags::RDHUP))
    }

    pub fn timeout(&self) -> Option<Duration> {
        matches!(self, Self::Closed { .. }).then_some(GRACE / 8)
    }

    /// Returns true only once: when the input is closed and the command has stopped reading it.
    pub fn is_closed_and_unread(&mut self, has_just_closed: bool) -> bool {
        let unread = || rustix::io::ioctl_fionread(stdin()).unwrap_or(0);
        let closed_now = || Self::Closed { unread_bytes: unread(), since: Instant::now() };
        match *self {
            Self::Open if has_just_closed => *self = closed_now(),
            Self::Closed { unread_bytes, .. } if unread() < unread_bytes => *self = closed_now(),
            Self::Closed { since, .. } if since.elapsed() > GRACE => {
                *self = Self::Off;
                return true;
            }
            _ => {}
        }
        false
    }
}
