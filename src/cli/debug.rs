//! `cudabox debug`: runs cuda-gdb on a program, in a box.

use clap::Args;

use super::options::{BoxOptions, DebuggerOptions, ProgramArguments};
use crate::config::Files;
use crate::error::Result;
use crate::workloads::debug;

#[derive(Debug, Args)]
pub struct Arguments {
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(Arguments { debugger, program, options }: &Arguments, files: Files) -> Result<u8> {
    let invocation = options.invocation(files)?;
    let (subject, arguments) = invocation.subject(&program.command)?;
    let workload = debug::workload(&debugger.gdb_options(), subject, &arguments);
    options.run(&options.launch(&invocation, program.name())?, &workload)
}
