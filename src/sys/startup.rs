//! The state that this process was started with.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on any closed standard
//! stream. The command must inherit neither change, so the state is recorded even earlier.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::fs::entries;
use super::signals::SignalSet;

static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);
static IS_STREAM_OPEN: [AtomicBool; 3] = [const { AtomicBool::new(true) }; 3];

/// The dynamic loader calls the functions in this section before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD: extern "C" fn() = record;

extern "C" fn record() {
    IGNORED_SIGNALS.store(SignalSet::ignored().0, Relaxed);
    for (number, is_open) in (0..).zip(&IS_STREAM_OPEN) {
        // SAFETY: the call only reads a descriptor's flags, and fails if it is closed.
        is_open.store(unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0, Relaxed);
    }
}

/// For a fork that has left its caller: it counts as started with all streams and default signals.
pub fn forget() {
    IGNORED_SIGNALS.store(0, Relaxed);
    IS_STREAM_OPEN.iter().for_each(|is_open| is_open.store(true, Relaxed));
}

pub fn ignored_signals() -> SignalSet {
    SignalSet(IGNORED_SIGNALS.load(Relaxed))
}

/// Which of the descriptors 0, 1 and 2 were open.
pub fn open_streams() -> impl Iterator<Item = RawFd> {
    (0..)
        .zip(&IS_STREAM_OPEN)
        .filter(|(_, is_open)| is_open.load(Relaxed))
        .map(|(number, _)| number)
}

/// Undoes the changes of Rust's runtime, just before this process executes another program.
pub fn restore() {
    ignored_signals().ignore_only();
    for number in (0..3).filter(|&number| open_streams().all(|open| open != number)) {
        // SAFETY: the descriptor is the runtime's `/dev/null`, which nothing owns.
        unsafe { libc::close(number) };
    }
}

/// Prevents child processes from inheriting any descriptor above the standard three. Returns the
/// descriptors that they would otherwise have inherited.
pub fn close_descriptors_on_exec() -> Vec<RawFd> {
    let open = entries("/proc/self/fd").into_iter();
    let open = open.filter_map(|entry| entry.file_name()?.to_str()?.parse::<RawFd>().ok());
    // SAFETY: these calls touch only a descriptor's flags, and fail if it has been closed.
    let change = |&number: &RawFd| unsafe {
        libc::fcntl(number, libc::F_GETFD) == 0
            && libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) == 0
    };
    open.filter(|&number| number > 2).filter(change).collect()
}
