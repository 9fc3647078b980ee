//! `cudabox core`: opens a GPU core dump in cuda-gdb, with no GPU and no lease.

use std::path::PathBuf;

use clap::Args;
use rustix::process::Signal;

use super::options::{DebuggerOptions, HostOption, ToolOptions};
use crate::config::Files;
use crate::error::{Error, Result};
use crate::launch::{Invocation, Launch};
use crate::probe::dump;
use crate::session::Store;
use crate::sys::signals::status_after;
use crate::toolchain::Target;
use crate::ui::{self, Ui};
use crate::workloads::core;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The dump [default: the latest among your kept files]
    pub file: Option<PathBuf>,
    /// Print where the kernel faulted, as JSON, and open no prompt
    #[arg(long, conflicts_with_all = ["ex", "batch", "tui", "gdb_arg"])]
    json: bool,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    tools: ToolOptions,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<u8> {
    let flags = arguments.tools.settings().then(core::settings());
    let invocation = Invocation::new(files, flags, Ui::Normal)?;
    let file = invocation.cwd.join(arguments.file.clone().map_or_else(latest_dump, Ok)?);
    if arguments.json {
        dump::check(&file)?;
        let (debugger, _in_use) = invocation.debugger(&Target::default())?;
        let fault = core::read_fault(&invocation.internal(&debugger.tool.path), &file)?;
        return ui::report_json(&fault).map(|()| 0);
    }
    let launch = Launch::new(&invocation, None, &file)?;
    let status = launch
        .run(&core::workload(&launch, &file, &arguments.debugger.gdb_options())?)?
        .exit
        .pass_to_caller();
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
