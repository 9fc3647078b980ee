//! What cudabox inherited from its caller, and hands on to the command.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};

use nix::libc;
use rustix::fs::Mode;
use rustix::process::{Signal, getrlimit, umask};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::protocol::{Inheritance, LIMITS};
use crate::sys::fs::entries;
use crate::sys::signals::{self, Signals};

pub struct Inherited {
    /// Standard streams, and others such as those of `<(…)` or of make's job server.
    descriptors: Vec<RawFd>,
    /// As under `nohup`.
    ignored_signals: Vec<Signal>,
    umask: Mode,
}

impl Inherited {
    /// Call this before anything opens a file that it would not close on exec.
    pub fn capture() -> Self {
        let mask = umask(Mode::empty());
        umask(mask);
        Self {
            descriptors: [0, 1, 2].into_iter().chain(close_on_exec()).collect(),
            ignored_signals: signals::FORWARDED
                .into_iter()
                .filter(|&it| signals::is_ignored(it))
                .collect(),
            umask: mask,
        }
    }

    pub(super) fn catch_signals(&self) -> io::Result<Signals> {
        Signals::catch(signals::not_ignored().chain([Signal::CHILD, Signal::CONT, Signal::WINCH]))
    }

    /// The message for init, and the descriptors to go with it.
    pub(super) fn bequeath(&self, on_terminal: &[RawFd]) -> (Inheritance, Vec<BorrowedFd<'_>>) {
        let mut descriptors = self.descriptors.clone();
        descriptors.retain(|number| !on_terminal.contains(number));
        // SAFETY: these were open at the start, and nothing in cudabox closes them.
        let files = descriptors.iter().map(|&number| unsafe { BorrowedFd::borrow_raw(number) });
        let files = files.collect();
        let cpus = sched_getaffinity(None).unwrap_or_default();
        let inheritance = Inheritance {
            descriptors,
            on_terminal: on_terminal.to_vec(),
            umask: self.umask.as_raw_mode(),
            ignored_signals: self.ignored_signals.iter().map(|signal| signal.as_raw()).collect(),
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| cpus.is_set(cpu)).collect(),
            limits: LIMITS.map(|(_, resource)| getrlimit(resource).current),
        };
        (inheritance, files)
    }
}

/// Keeps every descriptor above the standard three from children. Returns those it changed.
pub(super) fn close_on_exec() -> Vec<RawFd> {
    let open = entries("/proc/self/fd").into_iter();
    let open = open.filter_map(|entry| entry.file_name()?.to_str()?.parse::<RawFd>().ok());
    // SAFETY: these calls touch only a descriptor's flags, and fail if it has been closed.
    let change = |&number: &RawFd| unsafe {
        libc::fcntl(number, libc::F_GETFD) == 0
            && libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) == 0
    };
    open.filter(|&number| number > 2).filter(change).collect()
}
