//! Notices that an editor has closed its pipe. cuda-gdb does not, while the program is running.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::stdio::stdin;

use crate::sys::poll::Interest;

/// How long the command may go without reading, once nobody is left to write.
const GRACE: Duration = Duration::from_secs(2);

pub enum Input {
    Unwatched,
    Open,
    /// With how many bytes are unread, and since when that has been so.
    Closed(u64, Instant),
}

impl Input {
    pub fn watched_if(is_wanted: bool) -> Self {
        if is_wanted { Self::Open } else { Self::Unwatched }
    }

    /// Only its closing, since its bytes are the command's to read.
    pub fn interest(&self) -> Interest<'static> {
        matches!(self, Self::Open).then(|| (stdin(), PollFlags::RDHUP))
    }

    pub fn timeout(&self) -> Option<Duration> {
        matches!(self, Self::Closed(..)).then_some(GRACE / 8)
    }

    /// True only once.
    pub fn is_abandoned(&mut self, has_just_closed: bool) -> bool {
        let unread = || rustix::io::ioctl_fionread(stdin()).unwrap_or(0);
        match self {
            Self::Open if has_just_closed => *self = Self::Closed(unread(), Instant::now()),
            Self::Closed(before, _) if unread() < *before => {
                *self = Self::Closed(unread(), Instant::now())
            }
            Self::Closed(_, since) if since.elapsed() > GRACE => {
                *self = Self::Unwatched;
                return true;
            }
            _ => {}
        }
        false
    }
}
