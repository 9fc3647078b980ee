//! Notices that an editor has closed its pipe. cuda-gdb does not, while the program is running.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::stdio::stdin;

use crate::events::Interest;

/// How long the last command gets, once it has been read.
const GRACE: Duration = Duration::from_secs(2);

pub enum Input {
    Unwatched,
    Open,
    /// With when it was last seen to hold unread bytes.
    Closed(Instant),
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
        matches!(self, Self::Closed(_)).then_some(GRACE / 8)
    }

    /// True only once.
    pub fn is_abandoned(&mut self, has_just_closed: bool) -> bool {
        let is_unread = || rustix::io::ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0);
        match self {
            Self::Open if has_just_closed => *self = Self::Closed(Instant::now()),
            Self::Closed(since) if is_unread() => *since = Instant::now(),
            Self::Closed(since) if since.elapsed() > GRACE => {
                *self = Self::Unwatched;
                return true;
            }
            _ => {}
        }
        false
    }
}
