//! One module for each kind of thing that runs in a box.
//!
//! Each module builds a [`Workload`](crate::plan::Workload), which says what to run. Some also read
//! the session's outcome.

pub mod check;
pub mod core;
pub mod debug;
pub mod dump;
pub mod evidence;
mod launcher;
pub mod line_info;
pub mod run;
pub mod shim;
pub mod sources;
pub mod stacks;
pub mod why;
