//! A program under cuda-gdb.

use std::ffi::OsString;

use crate::debugger::GdbOptions;
use crate::plan::{Subject, Workload};

/// `subject` is the program or source file to debug. `arguments` are passed to that program.
pub fn workload(options: &GdbOptions, subject: Subject, arguments: &[OsString]) -> Workload {
    let mut workload = options.workload();
    workload.tool_arguments.push("--args".into());
    Workload { subject: Some(subject), arguments: arguments.into(), ..workload }
}
