//! `cudabox core`: opens a GPU core dump in cuda-gdb, with no GPU and no lease.

use std::path::{Path, PathBuf};

use clap::Args;
use rustix::process::Signal;

use super::detach::{DetachOption, NewSession};
use super::options::{DebuggerOptions, HostOption, ToolOptions};
use super::report::ReportFile;
use crate::config::Files;
use crate::debugger::GdbOptions;
use crate::error::{Error, Result};
use crate::launch::{Invocation, Launch};
use crate::lease::{SessionInfo, SessionName};
use crate::probe::dump;
use crate::session::Store;
use crate::sys::signals::status_after;
use crate::ui::{self, Ui};
use crate::workloads::core;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The dump [default: the latest among your kept files]
    pub file: Option<PathBuf>,
    /// Print the findings as JSON, and open no prompt
    #[arg(long, conflicts_with_all = ["ex", "script", "batch", "tui", "gdb_arg", "detach"])]
    json: bool,
    #[command(flatten)]
    report: ReportFile,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    detach: DetachOption,
    /// Name the detached session
    #[arg(long, requires = "detach")]
    name: Option<SessionName>,
    #[command(flatten)]
    tools: ToolOptions,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<u8> {
    let file = files.cwd.join(arguments.file.clone().map_or_else(latest_dump, Ok)?);
    let name = arguments.name.clone();
    let session =
        NewSession { name, program: &file, has_box: true, settings: &files.settings.clone() };
    let open = |gdb, detached| open(arguments, files, &file, gdb, detached);
    arguments.detach.run(session, arguments.debugger.gdb_options(), open)
}

fn open(
    arguments: &Arguments,
    files: Files,
    file: &Path,
    gdb: GdbOptions,
    detached: Option<SessionInfo>,
) -> Result<u8> {
    let flags = arguments.tools.settings().then(core::settings());
    let invocation = Invocation::new(files, flags, Ui::Normal)?;
    arguments.report.check()?;
    arguments.debugger.check_scripts(false)?;
    let report = invocation.ui.while_busy("reading the dump", || core::explain(file));
    if arguments.json || arguments.report.report.is_some() {
        arguments.report.write(&report.clone()?, &invocation.cwd)?;
    }
    if arguments.json {
        return ui::report_json(&core::Summary::new(file, report?)).map(|()| 0);
    }
    // A script that gives commands reads only their output. cuda-gdb may open a dump that has no
    // findings.
    if let Some(mut report) = report.ok().filter(|_| gdb.commands.is_empty()) {
        report.findings.iter_mut().for_each(|finding| finding.dump = None);
        ui::report(report.text(&invocation.cwd))?;
    }
    let launch = Launch::new(&invocation, None, file)?.detached_as(detached);
    let status = launch.run(&core::workload(&launch, file, &gdb)?)?.exit.pass_to_caller();
    if is_crash(status) {
        invocation.ui.notice(
            "cuda-gdb crashed, which a damaged dump can cause: make or copy the dump again, \
             or try another --toolchain",
        );
    }
    Ok(status)
}

fn is_crash(status: u8) -> bool {
    let crashes = [Signal::ABORT, Signal::BUS, Signal::FPE, Signal::SEGV];
    crashes.iter().any(|signal| status == status_after(signal.as_raw()))
}

fn latest_dump() -> Result<PathBuf> {
    dump::find(Store::existing().flat_map(|store| store.kept_directories())).pop().ok_or_else(
        || {
            Error::new("no dump is among your kept files")
                .hint("name a file, or make one with `cudabox run --dump COMMAND`")
        },
    )
}
