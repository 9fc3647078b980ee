//! The workload of `cudabox run`: any command, with no debugger or sanitizer.

use std::ffi::OsString;

use crate::error::Result;
use crate::launch::Invocation;
use crate::plan::{Subject, Workload};
use crate::probe::program::Program;
use crate::toolchain::ON_PATH;

/// `name` is looked up as a shell would look it up.
pub fn workload(
    invocation: &Invocation,
    name: &OsString,
    arguments: &[OsString],
) -> Result<Workload> {
    // The toolchain's programs are on the box's PATH, even if they are not on the user's PATH.
    let is_tool = ON_PATH.iter().any(|tool| name == tool);
    let program = if is_tool { Program::unchecked(name) } else { invocation.program(name)? };
    Ok(of_subject((Subject::Program(program), arguments.into())))
}

pub fn of_subject((subject, arguments): (Subject, Vec<OsString>)) -> Workload {
    Workload { subject: Some(subject), arguments, ..Workload::default() }
}
