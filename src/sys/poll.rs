//! Waits for any of several descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Something to wait for, or `None` for a slot that is idle this time.
pub type Interest<'a> = Option<(BorrowedFd<'a>, PollFlags)>;

pub fn readable(source: &impl AsFd) -> Interest<'_> {
    Some((source.as_fd(), PollFlags::IN))
}

/// Waits, and returns which slots are ready. After a timeout or an interruption, all are false.
pub fn wait<const N: usize>(
    interests: [Interest; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let active = interests.iter().flatten();
    let mut polled: Vec<_> = active.map(|&(fd, on)| PollFd::from_borrowed_fd(fd, on)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = polled.iter().map(|polled| !polled.revents().is_empty());
    Ok(interests.map(|interest| interest.is_some() && ready.next() == Some(true)))
}
