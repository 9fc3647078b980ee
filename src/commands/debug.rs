//! `cudabox debug`: cuda-gdb on a program, in a box.

use std::ffi::OsStr;
use std::path::Path;

use super::launch::Launch;
use crate::cli;
use crate::error::{Error, Result};
use crate::host::program;
use crate::plan::{Debugging, Subject, Task};

pub fn main(arguments: &cli::Debug) -> Result<u8> {
    let launch = Launch::begin(&arguments.options)?;
    let subject = subject(&arguments.command[0], &launch)?;
    launch.finish(Task::Debug(Debugging {
        subject,
        arguments: arguments.command[1..].to_vec(),
        options: arguments.debugger.options(),
    }))
}

fn subject(name: &OsStr, launch: &Launch) -> Result<Subject> {
    if Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu")) {
        return program::source(name, launch.cwd()).map(Subject::Source);
    }
    let program = launch.program(name)?;
    if !program.native {
        let why = Error::new("it is neither a compiled program nor a script with a #! line")
            .hint("name the interpreter first, as in `cudabox debug python train.py`");
        return Err(program::cannot_execute(program.words[0].as_ref(), why));
    }
    Ok(Subject::Program(program))
}
