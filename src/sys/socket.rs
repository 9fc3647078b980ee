//! Names Unix sockets, and identifies their other end.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// The user and the process at the other end.
///
/// The PID is 0 for a process in a PID namespace that we cannot see. rustix's wrapper cannot
/// return that value.
pub fn peer_credentials(socket: &impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, buffer) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes to `buffer`, which is that large.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, buffer, &mut size)
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(peer),
    }
}

/// A path through a descriptor, because the directory's own path may be too long for a socket.
pub fn path_in(directory: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", directory.as_raw_fd())
}
