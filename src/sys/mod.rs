//! Small wrappers around system calls.

pub mod command;
pub mod fs;
pub mod poll;
pub mod signal_scope;
#[allow(dead_code)]
pub mod signals;
#[allow(dead_code)]
pub mod startup;
