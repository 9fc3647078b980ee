//! `cudabox debug`: runs cuda-gdb on a program, in a box.

use std::ffi::OsString;

use clap::Args;

use super::detach::{DetachOption, NewSession};
use super::options::{BoxOptions, DebuggerOptions, ProgramArguments};
use crate::config::Files;
use crate::debugger::GdbOptions;
use crate::error::Result;
use crate::lease::SessionInfo;
use crate::workloads::debug::{self, DebugOptions};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Set a breakpoint, and run the program before any --ex command (repeatable)
    #[arg(long = "break", value_name = "LOCATION", allow_hyphen_values = true)]
    breakpoints: Vec<OsString>,
    /// Debug this rank of torchrun or mpirun, from its start
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Build the kernels of PyTorch extensions, Triton, CuPy and Numba for debugging
    #[arg(long)]
    device_debug: bool,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    detach: DetachOption,
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<u8> {
    let Arguments { breakpoints, debugger, program, options, .. } = arguments;
    let gdb = debugger.gdb_options().running_to(breakpoints);
    if options.dry_run {
        return debug(arguments, files, gdb, None);
    }
    let (name, program) = (options.name.clone(), program.name().as_ref());
    let session = NewSession { name, program, has_box: true, settings: &files.settings.clone() };
    arguments.detach.run(session, gdb, |gdb, detached| debug(arguments, files, gdb, detached))
}

fn debug(
    arguments: &Arguments,
    files: Files,
    gdb: GdbOptions,
    detached: Option<SessionInfo>,
) -> Result<u8> {
    let Arguments { breakpoints, program, options, .. } = arguments;
    let invocation = options.invocation(files)?;
    arguments.debugger.check_scripts(invocation.has_image())?;
    let (subject, program_arguments) = invocation.subject(&program.command)?;
    let debug = DebugOptions {
        must_hit: gdb.is_batch && !breakpoints.is_empty(),
        gdb,
        rank: arguments.rank,
        has_device_debug: arguments.device_debug,
    };
    let launch = options.launch(&invocation, program.name())?.detached_as(detached);
    let workload = debug::workload(&launch, &debug, subject, &program_arguments)?;
    if options.dry_run {
        return options.run(&launch, &workload);
    }
    let outcome = launch.run(&workload)?;
    let unhit = match debug::take_history(&outcome) {
        Some(history) => history.explain(if debug.must_hit { breakpoints.len() } else { 0 }),
        None if debug.must_hit => vec!["it is not known whether each breakpoint was hit".into()],
        None => Vec::new(),
    };
    unhit.iter().for_each(|line| invocation.ui.notice(line));
    let status = outcome.exit.pass_to_caller();
    Ok(if status == 0 { u8::from(debug.must_hit && !unhit.is_empty()) } else { status })
}
