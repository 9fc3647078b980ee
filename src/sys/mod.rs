//! Small wrappers around system calls.

pub mod command;
pub mod fs;
pub mod job_control;
pub mod poll;
pub mod ptrace;
pub mod pty;
pub mod seccomp;
pub mod signal_scope;
pub mod signals;
pub mod socket;
pub mod startup;
