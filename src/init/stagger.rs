//! Starts each box's process IDs at a different number.
//!
//! The driver joins cuda-gdb to its program through abstract sockets that are named after their
//! PIDs, such as `@nv_target_process_2_1`. Boxes share the host's network, and so those names. If
//! two debuggers had the same PID, the second would hang at `run`, whichever GPU it was on.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;

use crate::host::devices;

/// More IDs than a debugger, a compilation and some runs take.
const STRIDE: u32 = 499;
const SLOTS: u32 = 1000;

/// The box keeps its range for as long as the result is held.
pub fn stagger() -> Option<UnixDatagram> {
    if !rustix::process::getpid().is_init() || !devices::control().exists() {
        return None;
    }
    let (slot, socket) = (0..SLOTS).find_map(|slot| {
        let name = SocketAddr::from_abstract_name(format!("cudabox-pids/{slot}")).ok()?;
        Some((slot, UnixDatagram::bind_addr(&name).ok()?))
    })?;
    // Setting the next ID takes a capability. Using IDs up does not, and a thread is the cheapest way.
    for _ in 0..slot * STRIDE {
        let _ = thread::Builder::new().spawn(|| ()).map(thread::JoinHandle::join);
    }
    Some(socket)
}
