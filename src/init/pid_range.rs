//! Starts the process IDs of each container at a different number.
//!
//! The driver connects cuda-gdb to its program through abstract sockets that are named after their
//! PIDs, such as `@nv_target_process_2_1`. Such names belong to a network namespace. Containers
//! have their own PIDs but share the host's network, so two containers can produce the same name.
//! If two debuggers had the same PID, the second would hang at `run`. A bubblewrap box has the
//! host's PIDs, and needs none of this.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::probe::devices;

/// More IDs than a debugger, a compilation and several runs need.
const RANGE_SIZE: u32 = 499;
const RANGES: u32 = 1000;

/// Advances this container's next PID to a range that no other container has reserved. The range
/// stays reserved until the returned socket is closed.
pub fn reserve() -> Option<UnixDatagram> {
    if !rustix::process::getpid().is_init() || !devices::control().exists() {
        return None;
    }
    let (range, socket) = (0..RANGES).find_map(|range| {
        let name = SocketAddr::from_abstract_name(format!("cudabox-pids/{range}")).ok()?;
        Some((range, UnixDatagram::bind_addr(&name).ok()?))
    })?;
    skip_pids(range * RANGE_SIZE);
    Some(socket)
}

/// Starts one thread for each ID to skip, because setting the next ID directly needs a capability.
fn skip_pids(count: u32) {
    let allowed = sched_getaffinity(None).ok().filter(|_| count > 0);
    let confine = |cpus: &CpuSet| sched_setaffinity(None, cpus).unwrap_or(());
    // Stay on one processor: waking another for each thread would cost more than the thread itself.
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
