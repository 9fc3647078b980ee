//! Lets the session's debuggers attach to any of its processes, where Yama's `ptrace_scope` is 1.
//!
//! There, a process can be traced only by its ancestors, and by the descendants of a process that
//! it has named. The command names init, but its children do not inherit that. Init is their
//! ancestor, so it can attach to one and make it name init too. A copy of init that serves a client
//! is no ancestor, and must ask the main init.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpid};

use crate::probe::process;
use crate::probe::yama::Yama;
use crate::sys::poll::{Interest, readable};
use crate::sys::ptrace;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Requests {
    sender: UnixDatagram,
    receiver: UnixDatagram,
}

impl Requests {
    pub fn new() -> io::Result<Self> {
        UnixDatagram::pair().map(|(sender, receiver)| Self { sender, receiver })
    }

    pub fn interest(&self) -> Interest<'_> {
        readable(&self.receiver)
    }

    pub fn receive(&self) -> Option<Pid> {
        let mut pid = [0; 4];
        self.receiver.recv(&mut pid).ok().and_then(|_| process::id(u32::from_ne_bytes(pid)))
    }

    /// For a copy of init.
    pub fn into_requester(self) -> Requester {
        Requester(self.sender)
    }
}

pub struct Requester(UnixDatagram);

impl Requester {
    /// Returns whether the process can now be traced.
    pub fn request(&self, pid: u32) -> bool {
        let Some(target) = process::id(pid) else { return false };
        let is_ready = || process::is_traceable(pid) && !process::is_traced(target);
        let can_help = !is_ready() && Yama::probe() == Yama::Descendants && can_change(target);
        let is_sent = can_help && self.0.send(&pid.to_ne_bytes()).is_ok();
        let began = Instant::now();
        while is_sent && !is_ready() && began.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        is_ready()
    }
}

fn can_change(target: Pid) -> bool {
    ptrace::CAN_CALL && !process::forbids_tracing(target) && !may_have_own_filter(target)
}

/// Such a seccomp filter might kill the process for the call.
fn may_have_own_filter(target: Pid) -> bool {
    // Before Linux 5.9, the filters cannot be counted.
    let count = |pid| process::status(pid, "Seccomp_filters");
    let has_any = process::status(target, "Seccomp").is_some_and(|mode| mode != "0");
    has_any && (count(target).is_none() || count(target) != count(getpid()))
}

/// Makes a process name the calling one as its tracer.
pub fn allow(target: Pid) -> Option<()> {
    let thread = *process::live_threads(target).first()?;
    let arguments = [libc::PR_SET_PTRACER as u64, getpid().as_raw_pid() as u64];
    let call = || ptrace::call_in(thread, libc::SYS_prctl, arguments);
    // When this thread ends, the kernel also detaches from a target that did not stop in time.
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, call).ok()?.join().ok()?
    })
}
