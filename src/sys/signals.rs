//! Waiting for descriptors and signals at once, on either side of a box.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::libc;
use nix::sys::signal::{SIGHUP, SIGINT, SIGTERM, SigSet};
use rustix::process::Signal;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

/// The signals that mean something to a command, and that cudabox passes on to it.
pub const FORWARDED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
];

/// Those of [`FORWARDED`] that cudabox was started ignoring, as under `nohup`.
pub fn ignored() -> Vec<Signal> {
    let is_ignored = |signal: &Signal| {
        // SAFETY: all zeroes is a valid action, and with no new one the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    FORWARDED.into_iter().filter(is_ignored).collect()
}

/// The rest of them.
pub fn not_ignored() -> impl Iterator<Item = Signal> {
    let ignored = ignored();
    FORWARDED.into_iter().filter(move |signal| !ignored.contains(signal))
}

/// Lets those signals end cudabox again, which dropping [`Signals`] does not.
pub fn stop_catching() {
    for signal in not_ignored() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
    }
}

/// Caught signals, as a descriptor that is readable while any are pending.
pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let numbers = signals.into_iter().map(Signal::as_raw);
        SignalDelivery::with_pipe(read, write, SignalOnly, numbers).map(Self)
    }

    pub fn take(&mut self) -> Vec<Signal> {
        self.0.pending().filter_map(Signal::from_named_raw).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

/// The exit status that a shell reports for a command that this signal ended.
pub fn status_after(signal: i32) -> u8 {
    128 + (signal & 0x7f) as u8
}

/// Holds back the signals that would end cudabox, until it is dropped. Threads that were started
/// earlier do not.
pub struct BlockedSignals(SigSet);

impl BlockedSignals {
    pub fn begin() -> Self {
        let signals = SigSet::from_iter([SIGHUP, SIGINT, SIGTERM]);
        let _ = signals.thread_block();
        Self(signals)
    }

    pub fn is_due(&self) -> bool {
        // SAFETY: all zeroes is an empty set, and the call only fills it in.
        let pending = unsafe {
            let mut pending = std::mem::zeroed();
            libc::sigpending(&mut pending);
            SigSet::from_sigset_t_unchecked(pending)
        };
        let heeds = |signal| not_ignored().any(|it| it.as_raw() == signal as i32);
        self.0.iter().any(|signal| pending.contains(signal) && heeds(signal))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        let _ = self.0.thread_unblock();
    }
}
