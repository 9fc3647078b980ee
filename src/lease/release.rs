//! The end of a lease.
//!
//! After a debugging session, the driver needs about 50 ms to end its helper process. cudabox
//! returns to the user at once, as cuda-gdb does outside a box. Init (the box's first process)
//! holds the lease until the driver has finished.
//!
//! During that time, init listens on a socket called the *end notice*. The next launch can then
//! wait for the lease to end, instead of being refused.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::SessionId;
use crate::sys::poll::{readable, wait};

/// The longest time that a launch waits for sessions that are ending.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// A lease as init holds it.
pub struct HeldLease {
    pub lease: OwnedFd,
    /// From [`end_notice`].
    pub end_notice: OwnedFd,
}

impl HeldLease {
    /// Tells other launches that the lease is about to end.
    pub fn open_end_notice(&self) {
        let _ = net::listen(&self.end_notice, 1024);
    }

    /// Ends the lease now. Closing the descriptor would not be enough: cudabox has a copy of it,
    /// and may be suspended.
    pub fn release(self) {
        let (l_type, l_whence) = (libc::F_UNLCK as _, libc::SEEK_SET as _);
        let whole_file = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the descriptor is open, and the call only reads the structure.
        unsafe { libc::fcntl(self.lease.as_raw_fd(), libc::F_OFD_SETLK, &whole_file) };
    }
}

/// Creates a session's end notice: a socket that refuses connections until the session is ending.
pub fn end_notice(session: SessionId) -> io::Result<OwnedFd> {
    let socket = new_socket()?;
    net::bind(&socket, &address(session)?)?;
    Ok(socket)
}

/// Waits for those of `sessions` that are ending, for at most [`MAX_WAIT`]. Returns whether any of
/// them was ending.
pub fn wait_for_ending(sessions: impl IntoIterator<Item = SessionId>) -> bool {
    let deadline = Instant::now() + MAX_WAIT;
    let Ok(mut socket) = new_socket() else {
        return false;
    };
    let mut has_waited = false;
    for address in sessions.into_iter().flat_map(address) {
        if net::connect(&socket, &address).is_ok() {
            has_waited = true;
            let left = deadline.saturating_duration_since(Instant::now());
            let _ = wait([readable(&socket)], Some(left));
            let Ok(next) = new_socket() else { break };
            socket = next;
        }
    }
    has_waited
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

fn address(session: SessionId) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("cudabox-ending/{session}").as_bytes())?)
}
