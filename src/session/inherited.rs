//! The state that cudabox inherited from its caller, and passes on to the command.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::OnceLock;

use rustix::fs::Mode;
use rustix::process::{Signal, getpriority_process, getrlimit, umask};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::protocol::{Inheritance, LIMITS};
use crate::sys::signals::{SignalSet, use_default_action};
use crate::sys::startup;

pub struct Inherited(Inheritance);

impl Inherited {
    /// The first call records the state. Make that call before a library, such as NVML, can open a
    /// file without close-on-exec: such a file would look as if it had been inherited.
    pub fn get() -> &'static Self {
        static INHERITED: OnceLock<Inherited> = OnceLock::new();
        INHERITED.get_or_init(Self::record)
    }

    fn record() -> Self {
        // The umask can be read only by setting it, so set it and then restore it.
        let mask = umask(Mode::empty());
        umask(mask);
        // cudabox itself must be able to wait for its children.
        use_default_action(Signal::CHILD);
        let cpus = sched_getaffinity(None).unwrap_or_default();
        Self(Inheritance {
            // Besides the standard streams, there may be descriptors from `<(…)` or from make's job
            // server.
            descriptors: startup::open_streams()
                .chain(startup::close_descriptors_on_exec())
                .collect(),
            on_terminal: Vec::new(),
            umask: mask.as_raw_mode(),
            ignored_signals: startup::ignored_signals(),
            // This also unblocks all signals, because cudabox must receive a signal to pass it on.
            blocked_signals: SignalSet::default().block_only(),
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| cpus.is_set(cpu)).collect(),
            nice: getpriority_process(None).unwrap_or(0),
            limits: LIMITS.map(getrlimit).map(|limit| (limit.current, limit.maximum)),
        })
    }

    /// The message for init (the box's first process) and the descriptors to send with it, for a
    /// command that gets the caller's open files. The streams in `on_terminal` get the box's pty
    /// instead.
    pub(super) fn with_terminal(
        &self,
        on_terminal: &[RawFd],
    ) -> (Inheritance, Vec<BorrowedFd<'_>>) {
        let mut inheritance = Inheritance { on_terminal: on_terminal.to_vec(), ..self.0.clone() };
        inheritance.descriptors.retain(|number| !on_terminal.contains(number));
        // SAFETY: these were open at the start, and nothing in cudabox closes them.
        let borrow = |&number: &RawFd| unsafe { BorrowedFd::borrow_raw(number) };
        let descriptors = inheritance.descriptors.iter().map(borrow).collect();
        (inheritance, descriptors)
    }

    /// Like [`Self::with_terminal`], for a command that gets only these three standard streams.
    pub(super) fn with_streams<'a>(
        &self,
        streams: [BorrowedFd<'a>; 3],
    ) -> (Inheritance, Vec<BorrowedFd<'a>>) {
        (Inheritance { descriptors: vec![0, 1, 2], ..self.0.clone() }, streams.into())
    }
}
