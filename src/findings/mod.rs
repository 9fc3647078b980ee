//! Turns what the tools have recorded about a failure into a report. Nothing here does any I/O.

mod fault;

pub use self::fault::Fault;
