//! `cudabox debug`: cuda-gdb on a program, in a box.

use crate::cli;
use crate::error::Result;
use crate::launch::Launch;
use crate::plan::Instrument;

pub fn main(arguments: &cli::Debug) -> Result<u8> {
    let launch = Launch::begin(&arguments.options)?;
    let task = launch
        .examination(Instrument::Debugger(arguments.debugger.options()), &arguments.command)?;
    launch.finish(task)
}
