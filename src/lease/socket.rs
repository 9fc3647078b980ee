//! Abstract Unix sockets that carry no data. No call here blocks, so no session can stall another.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn connect(name: &str) -> io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

/// Closes every pending connection. A listener whose backlog is full cannot be connected to.
pub fn close_connections(listener: &UnixListener) {
    while listener.accept().is_ok() {}
}

/// The user and the process that listen at the other end.
///
/// The PID is 0 for a process in a PID namespace that we cannot see. rustix's wrapper cannot
/// return that value.
pub fn peer_credentials(socket: &OwnedFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, buffer) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes to `buffer`, which is that large.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, buffer, &mut size)
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(peer),
    }
}
