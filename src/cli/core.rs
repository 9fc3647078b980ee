//! `cudabox core`: a GPU core dump in cuda-gdb, with no GPU and no lease.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::cli::{self, BoxOptions};
use crate::error::{Error, Result};
use crate::fault::Fault;
use crate::launch::Launch;
use crate::plan::Task;
use crate::probe::dump;
use crate::session::Store;
use crate::toolchain::Target;
use crate::ui;

pub fn main(arguments: &cli::Core) -> Result<u8> {
    let options = BoxOptions::for_reading(arguments.tools.clone());
    let launch = Launch::begin(&options)?;
    let file = launch.cwd().join(arguments.file.clone().map_or_else(latest, Ok)?);
    dump::check(&file)?;
    if !arguments.json {
        let task = Task::OpenDump { file, options: arguments.debugger.options() };
        let status = launch.finish(task)?;
        if is_crash(status) {
            options.ui().notice(
                "cuda-gdb crashed, as it can on a damaged dump: make or copy it again, \
                 or try another --toolchain",
            );
        }
        return Ok(status);
    }
    let (debugger, _in_use) = launch.debugger(&Target::default())?;
    let fault =
        Fault::read(&file, launch.settings.runtime.unwrap_or_default(), &debugger.tool.path)?;
    ui::report_json(&fault).map(|()| 0)
}

fn is_crash(status: u8) -> bool {
    let crashes = [Signal::ABORT, Signal::BUS, Signal::FPE, Signal::SEGV];
    crashes.iter().any(|signal| i32::from(status) == 128 + signal.as_raw())
}

fn latest() -> Result<PathBuf> {
    let kept = Store::existing().flat_map(|store| store.kept_directories());
    dump::find(kept, std::time::UNIX_EPOCH).pop().ok_or_else(|| {
        Error::new("no dump is among your kept files")
            .hint("name a file, or make one with `cudabox run --dump COMMAND`")
    })
}
