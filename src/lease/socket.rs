//! Abstract Unix sockets that carry no data. No call here blocks, so no session can stall another.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::{fs, io};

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

/// Closes every pending connection. If they were left, the backlog would fill up and nobody else
/// could connect.
pub fn close_connections(listener: &UnixListener) {
    while listener.accept().is_ok() {}
}

/// The names of this machine's abstract sockets. The kernel repeats one for each pending connection.
pub fn names() -> BTreeSet<String> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    table.lines().filter_map(|line| Some(line.split_once(" @")?.1.into())).collect()
}
