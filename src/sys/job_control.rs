//! This process's place in the kernel's sessions and process groups.
//!
//! An ID is `None` if its leader is outside this PID namespace. rustix panics in that case, so
//! these functions call libc.

use std::os::fd::AsFd;

use rustix::process::Pid;
use rustix::termios::tcgetpgrp;

pub fn session_id() -> Option<Pid> {
    // SAFETY: the call takes no pointer, and cannot fail for the calling process.
    Pid::from_raw(unsafe { libc::getsid(0) })
}

pub fn group_id() -> Option<Pid> {
    // SAFETY: the call takes no argument, and cannot fail.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// Whether this process is in the terminal's foreground group. `None` if the terminal is not this
/// process's controlling terminal.
pub fn is_in_foreground(terminal: impl AsFd) -> Option<bool> {
    tcgetpgrp(terminal).ok().map(|group| Some(group) == group_id())
}
