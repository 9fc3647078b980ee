//! A program under compute-sanitizer.

use std::ffi::OsString;

use clap::ValueEnum;

use crate::plan::{Subject, Tool, Workload};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum SanitizerTool {
    /// Out-of-bounds and misaligned accesses
    Memcheck,
    /// Races on shared memory
    Racecheck,
    /// Reads of global memory that was never written
    Initcheck,
    /// Misuse of barriers
    Synccheck,
}

/// `subject` is the program or source file to check. `arguments` are passed to that program.
pub fn workload(tool: SanitizerTool, subject: Subject, arguments: &[OsString]) -> Workload {
    let tool = format!("{tool:?}").to_lowercase();
    Workload {
        tool: Some(Tool::Sanitizer),
        // By default compute-sanitizer exits with 0, even if it finds errors.
        tool_arguments: ["--tool", &tool, "--error-exitcode", "1"].map(Into::into).into(),
        subject: Some(subject),
        arguments: arguments.into(),
        ..Workload::default()
    }
}
