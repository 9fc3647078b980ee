//! `cudabox run`: runs any command in a box.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::options::BoxOptions;
use crate::config::Files;
use crate::error::Result;
use crate::launch::Invocation;
use crate::probe::user;
use crate::session::Outcome;
use crate::text::shell_quoted;
use crate::workloads::dump::{DumpSize, Dumps};
use crate::workloads::{core, run};

#[derive(Debug, Args)]
pub struct Arguments {
    /// If a kernel faults, save a GPU core dump and say where it faulted
    #[arg(long, value_enum, value_name = "SIZE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "small", conflicts_with = "no_gpu")]
    dump: Option<DumpSize>,
    /// A command, followed by its own arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(Arguments { dump, command, options }: &Arguments, files: Files) -> Result<u8> {
    let invocation = options.invocation(files)?;
    let shell = user::shell(&invocation.environment);
    let (name, arguments) = command.split_first().unwrap_or((&shell, &[]));
    let mut workload = run::workload(&invocation, name, arguments)?;
    workload.streams.is_interactive = command.is_empty();
    let launch = options.launch(&invocation, name)?;
    let dumps = dump.map(|size| Dumps::enable(&launch, size, &mut workload)).transpose()?;
    let Some(dumps) = dumps.filter(|_| !options.dry_run) else {
        return options.run(&launch, &workload);
    };
    let outcome = launch.run(&workload);
    let dumps = dumps.collect(outcome.as_ref().ok());
    let outcome = outcome?;
    dumps.inspect(|dumps| report_dumps(&invocation, &outcome, dumps));
    Ok(outcome.exit.pass_to_caller())
}

/// Says where each kernel faulted. The session has ended by now, so no GPU is held while the dumps
/// are read.
fn report_dumps(invocation: &Invocation, outcome: &Outcome, dumps: &[PathBuf]) {
    let (ui, status) = (invocation.ui, outcome.exit.status());
    if dumps.is_empty() && status != 0 {
        ui.notice(format!("the command failed with status {status}, and left no GPU dump"));
        ui.notice(
            "the fault may be in host code, or of a kind that leaves no dump: try `cudabox debug`",
        );
    }
    for file in dumps {
        match core::read_fault(&invocation.internal(&outcome.debugger), file) {
            Ok(fault) => fault.lines().iter().for_each(|line| ui.notice(line)),
            Err(error) => ui.notice(error.summary()),
        }
        ui.notice(format!("open it with: cudabox core {}", shell_quoted(&[file.into()])));
    }
}
