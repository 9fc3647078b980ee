//! One module for each kind of thing that runs in a box.
//!
//! Each builds a [`Workload`](crate::plan::Workload), and reads the session's outcome if it needs to.

pub mod check;
pub mod core;
pub mod debug;
pub mod dump;
pub mod run;
pub mod shim;
