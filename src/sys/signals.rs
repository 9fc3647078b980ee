//! Catches, blocks and resets signals.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::fs::process_status;
use super::startup;

/// The signals that cudabox passes on to the command.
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

/// The signals that ask a process to end.
pub const TERMINATING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// Who receives a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Process,
    Group,
}

/// A set of signals, as the kernel shows it: bit 0 stands for signal 1.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SignalSet(pub u64);

/// Every method is async-signal-safe, and so can run between `fork` and `exec`.
impl SignalSet {
    const NUMBERS: std::ops::RangeInclusive<i32> = 1..=64;

    pub fn of(signals: impl IntoIterator<Item = Signal>) -> Self {
        Self::from_numbers(signals.into_iter().map(Signal::as_raw))
    }

    pub fn contains(self, signal: Signal) -> bool {
        self.has_number(signal.as_raw())
    }

    pub fn with(self, signal: Signal) -> Self {
        Self(self.0 | Self::of([signal]).0)
    }

    /// The signals that the calling thread blocks now.
    pub fn blocked() -> Self {
        Self::default().change_mask(libc::SIG_BLOCK)
    }

    pub fn unblock(self) {
        self.change_mask(libc::SIG_UNBLOCK);
    }

    /// The signals that this process ignores now.
    pub(super) fn ignored() -> Self {
        Self::from_numbers(Self::NUMBERS.filter(|&it| action_of(it).sa_sigaction == libc::SIG_IGN))
    }

    /// Ignores these signals, and gives every other signal its default action.
    pub fn ignore_only(self) {
        Self::NUMBERS.for_each(|number| self.reset_action(number));
    }

    /// Blocks only these signals in the calling thread. Returns the set that was blocked before.
    pub fn block_only(self) -> Self {
        self.change_mask(libc::SIG_SETMASK)
    }

    fn change_mask(self, how: libc::c_int) -> Self {
        // SAFETY: all zeroes is an empty set, and the calls only read and write these two sets.
        unsafe {
            let (mut new, mut old) = std::mem::zeroed();
            for number in Self::NUMBERS.filter(|&number| self.has_number(number)) {
                libc::sigaddset(&mut new, number);
            }
            libc::pthread_sigmask(how, &new, &mut old);
            Self::from_libc(&old)
        }
    }

    fn pending() -> Self {
        // SAFETY: all zeroes is an empty set, and the call only fills it in.
        unsafe {
            let mut pending = std::mem::zeroed();
            libc::sigpending(&mut pending);
            Self::from_libc(&pending)
        }
    }

    fn from_libc(set: &libc::sigset_t) -> Self {
        // SAFETY: the call only reads the set.
        let is_member = |&number: &i32| unsafe { libc::sigismember(set, number) } == 1;
        Self::from_numbers(Self::NUMBERS.filter(is_member))
    }

    fn reset_action(self, number: i32) {
        let action = if self.has_number(number) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: neither action runs any code of ours.
        unsafe { libc::signal(number, action) };
    }

    /// One of the sets in `/proc/PID/status`, such as `ShdPnd`.
    pub fn of_process(pid: impl std::fmt::Display, field: &str) -> Option<Self> {
        u64::from_str_radix(&process_status(pid, field)?, 16).ok().map(Self)
    }

    fn from_numbers(numbers: impl Iterator<Item = i32>) -> Self {
        Self(numbers.fold(0, |bits, number| bits | 1 << (number - 1)))
    }

    fn has_number(self, number: i32) -> bool {
        self.0 >> (number - 1) & 1 == 1
    }
}

fn action_of(number: i32) -> libc::sigaction {
    // SAFETY: all zeroes is a valid action, and the call only writes the current action into it.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(number, null(), &mut action);
        action
    }
}

/// Whether cudabox was started with this signal ignored, as under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    startup::ignored_signals().contains(signal)
}

/// The forwarded signals, except those that were ignored when cudabox started.
pub fn not_ignored() -> impl Iterator<Item = Signal> {
    FORWARDED.into_iter().filter(|&signal| !is_ignored(signal))
}

/// Gives the forwarded signals their original actions again. Dropping [`Signals`] does not do that.
pub fn stop_catching() {
    FORWARDED.iter().for_each(|signal| startup::ignored_signals().reset_action(signal.as_raw()));
}

/// Gives a signal its default action, even if the signal was ignored when cudabox started.
pub fn use_default_action(signal: Signal) {
    SignalSet::default().reset_action(signal.as_raw());
}

/// Calls the closure with the signal's handler removed, and then restores the handler.
pub fn with_default_action<T>(signal: Signal, action: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is the default action, which runs no code of ours.
    let caught = unsafe {
        let mut caught = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), &std::mem::zeroed(), &mut caught);
        caught
    };
    let result = action();
    // SAFETY: this puts back the action that was there before.
    unsafe { libc::sigaction(signal.as_raw(), &caught, null_mut()) };
    result
}

/// Ends this process with the signal's default action, as if the signal had not been caught.
pub fn die_of(signal: Signal) -> ! {
    use_default_action(signal);
    let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    // PID 1 of a container survives a signal that has its default action, so exit explicitly.
    std::process::exit(status_after(signal.as_raw()).into())
}

/// The exit status that a shell reports for a command that this signal ended.
pub fn status_after(signal: i32) -> u8 {
    128 + (signal & 0x7f) as u8
}

/// The status that a shell reports for a process that has ended.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().map_or_else(|| status_after(status.signal().unwrap_or(0)), |code| code as u8)
}

/// Caught signals, as a descriptor that is readable while any are pending.
pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let numbers = Vec::from_iter(signals.into_iter().map(Signal::as_raw));
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, &numbers)?;
        // The library installs its handler only once, and `stop_catching` may have removed it since.
        static HANDLERS: Mutex<BTreeMap<i32, libc::sigaction>> = Mutex::new(BTreeMap::new());
        let mut handlers = HANDLERS.lock().unwrap_or_else(PoisonError::into_inner);
        for number in numbers {
            let handler = handlers.entry(number).or_insert_with(|| action_of(number));
            // SAFETY: this is the action that the library has installed for this signal.
            unsafe { libc::sigaction(number, handler, null_mut()) };
        }
        Ok(Self(delivery))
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

/// Blocks signals in the calling thread, and in the threads and processes that it starts, until
/// this value is dropped.
pub struct BlockedSignals {
    previous: SignalSet,
}

impl BlockedSignals {
    pub fn new(signals: impl IntoIterator<Item = Signal>) -> Self {
        Self { previous: SignalSet::of(signals).change_mask(libc::SIG_BLOCK) }
    }

    /// Blocks the signals that would end cudabox.
    pub fn terminating() -> Self {
        Self::new([Signal::HUP, Signal::INT, Signal::TERM])
    }

    /// Whether a signal has arrived that will end cudabox once this value is dropped.
    pub fn has_pending(&self) -> bool {
        let pending = SignalSet::pending();
        not_ignored().any(|signal| pending.contains(signal))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.previous.block_only();
    }
}
