//! `cudabox why`: runs a program, and explains its crash or hang.

use std::time::Duration;

use clap::Args;

use super::options::{BoxOptions, ProgramArguments, TIMED_OUT, parse_timeout};
use super::report::{ReportFile, exit_status};
use crate::config::Files;
use crate::error::Result;
use crate::findings::Stop;
use crate::workloads::why::{Explanation, Why};

/// The status of a command that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug, Args)]
pub struct Arguments {
    /// End the program after this long (90s, 10m), and say where it was; Ctrl-C also says that
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Do not make each launch wait for its kernel; this is faster, but the launching line is then unknown
    #[arg(long = "async")]
    is_async: bool,
    #[command(flatten)]
    report: ReportFile,
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<u8> {
    let Arguments { timeout, is_async, report: file, program, options } = arguments;
    let invocation = options.invocation(files)?;
    let (subject, program_arguments) = invocation.subject(&program.command)?;
    file.check()?;
    let launch = options.launch(&invocation, program.name())?;
    let why = Why::new(&launch, subject, &program_arguments, *timeout, !is_async)?;
    if options.dry_run {
        return options.run(&launch, &why.workload);
    }
    let outcome = launch.run(&why.workload)?;
    let Explanation { report, stop } =
        invocation.ui.while_busy("reading the dumps", || why.explain(&outcome))?;
    if let Some((Stop::Timeout, timeout)) = stop.zip(*timeout) {
        let timeout = humantime::format_duration(timeout);
        invocation.ui.notice(format!("the program was still running after {timeout}"));
    }
    file.publish(&report, &invocation.cwd)?;
    let status = outcome.exit.pass_to_caller();
    Ok(match stop {
        Some(Stop::Timeout) => TIMED_OUT,
        Some(Stop::Interrupt) => INTERRUPTED,
        None => exit_status(status, &report),
    })
}
