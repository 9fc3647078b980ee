//! Starts each box's process IDs at a different number.
//!
//! The driver joins cuda-gdb to its program through abstract sockets that are named after their
//! PIDs, such as `@nv_target_process_2_1`. Boxes share the host's network, and so those names. If
//! two debuggers had the same PID, the second would hang at `run`, whichever GPU it was on.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::probe::devices;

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
    use_up(slot * STRIDE);
    Some(socket)
}

/// Setting the next ID takes a capability. Using IDs up does not, and a thread is the cheapest way.
fn use_up(count: u32) {
    let allowed = sched_getaffinity(None).ok().filter(|_| count > 0);
    let confine = |cpus: &CpuSet| sched_setaffinity(None, cpus).unwrap_or(());
    // Waking another processor for each thread would cost more than the thread does.
    if allowed.is_some() {
        let mut here = CpuSet::new();
        here.set(sched_getcpu());
        confine(&here);
    }
    for _ in 0..count {
        let _ = thread::Builder::new().spawn(|| ()).map(thread::JoinHandle::join);
    }
    allowed.iter().for_each(confine);
}
