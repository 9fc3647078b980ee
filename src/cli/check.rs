//! `cudabox check`: runs compute-sanitizer on a program, in a box.

use clap::Args;

use super::options::{BoxOptions, ProgramArguments};
use crate::config::Files;
use crate::error::Result;
use crate::workloads::check::{self, SanitizerTool};

#[derive(Debug, Args)]
pub struct Arguments {
    /// What to look for
    #[arg(long, value_enum, ignore_case = true, default_value = "memcheck")]
    tool: SanitizerTool,
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(Arguments { tool, program, options }: &Arguments, files: Files) -> Result<u8> {
    let invocation = options.invocation(files)?;
    let (name, arguments) = program.split();
    let workload = check::workload(*tool, invocation.subject(name)?, arguments);
    options.run(&options.launch(&invocation, name)?, &workload)
}
