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
    let (name, arguments) = program.split();
    let workload = debug::workload(&debugger.gdb_options(), invocation.subject(name)?, arguments);
    options.run(&options.launch(&invocation, name)?, &workload)
}
