//! `cudabox run`: runs any command in a box.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;

use super::options::BoxOptions;
use crate::config::Files;
use crate::error::Result;
use crate::findings::{self, Log};
use crate::launch::Invocation;
use crate::probe::{program, user};
use crate::session::Outcome;
use crate::ui;
use crate::workloads::dump::{DumpSize, Dumps};
use crate::workloads::evidence::read_dump;
use crate::workloads::run;
use crate::workloads::sources::Sources;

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
    let is_source = dump.is_some() && (program::is_source(name) || program::is_python(name));
    let mut workload = match is_source {
        true => run::of_subject(invocation.subject(command)?),
        false => run::workload(&invocation, name, arguments)?,
    };
    workload.streams.is_interactive = command.is_empty();
    let launch = options.launch(&invocation, name)?;
    let dumps = dump.map(|size| Dumps::enable(&launch, size, &mut workload)).transpose()?;
    // The driver aborts the process after a dump, so Python would print no traceback.
    workload.variables.extend(dump.map(|_| ("PYTHONFAULTHANDLER", Some("1".into()))));
    let shows_progress = *dump == Some(DumpSize::Full) && std::io::stderr().is_terminal();
    workload
        .variables
        .extend(shows_progress.then(|| ("CUDA_COREDUMP_SHOW_PROGRESS", Some("1".into()))));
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
fn report_dumps(invocation: &Invocation, outcome: &Outcome, files: &[PathBuf]) {
    let (ui, status) = (invocation.ui, outcome.exit.status());
    if files.is_empty() && status != 0 {
        ui.notice(format!("the command failed with status {status}, and left no GPU dump"));
        ui.notice(
            "the fault may be in host code, or of a kind that leaves no dump: try `cudabox why`",
        );
    }
    let dumps: Vec<_> =
        ui.while_busy("reading the dumps", || files.iter().map(|file| read_dump(file)).collect());
    let mut report = findings::explain(&Log::default(), &dumps);
    Sources::of_session(invocation, None).add_to(&mut report);
    for finding in report.findings.iter_mut().take(1) {
        finding.hints.push("for the line that launched the kernel, use `cudabox why`".into());
    }
    ui::findings(&report.text(&invocation.cwd));
}
