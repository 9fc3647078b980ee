//! Turns what the tools have recorded about a failure into a report. Nothing here does any I/O.
//!
//! The evidence is a GPU core dump, the monitor's log, a backtrace from cuda-gdb, or the XML of
//! compute-sanitizer. Each becomes a list of [`Finding`]s, which is rendered as text, JSON or SARIF.

mod assertion;
pub mod backtrace;
mod crash;
pub mod dump;
mod frame;
mod host_stack;
mod log;
mod model;
mod names;
mod position;
pub mod sanitizer;
mod sarif;
mod text;

pub use self::assertion::Assertion;
pub use self::crash::{DumpFile, explain};
pub use self::frame::{C_LIBRARY, Frame};
pub use self::host_stack::{DESTROYING_FUNCTIONS, RELEASING_FUNCTIONS, interleave, is_interpreter};
pub use self::log::{Crash, Log, ProcessRecord, Stop, ThreadStack};
pub use self::model::{Finding, Index, Kind, Report};
pub use self::position::positions;
