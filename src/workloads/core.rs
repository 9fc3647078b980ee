//! A GPU core dump in cuda-gdb. This needs no GPU.

use std::path::Path;
use std::time::Duration;

use crate::config::{ImageChoice, Request, Settings};
use crate::debugger::GdbOptions;
use crate::error::{Error, Result};
use crate::findings::Fault;
use crate::launch::{Invocation, Launch};
use crate::plan::Workload;
use crate::probe::dump;
use crate::ui::Ui;

/// This is long because a full dump can be many gigabytes.
const READ_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings that override the user's: the box has the host's files, and no GPU.
pub fn settings() -> Settings {
    Settings { gpus: Some(Request::None), image: Some(ImageChoice::None), ..Settings::default() }
}

pub fn workload(launch: &Launch, file: &Path, options: &GdbOptions) -> Result<Workload> {
    dump::check(file)?;
    // Each release of cuda-gdb has its own rules for quoting a path. So the dump is opened through
    // a link whose name needs no quotes.
    let link = launch.directories().scratch.join("dump");
    let mut workload = options.workload();
    let open = ["--ex".into(), format!("target cudacore {}", link.display()).into()];
    workload.tool_arguments.splice(0..0, open);
    workload.setup.links.push((link.into(), file.into()));
    workload.input_files.push(file.into());
    Ok(workload)
}

/// Reads a dump with cuda-gdb, in a new box.
pub fn read_fault(invocation: &Invocation, file: &Path) -> Result<Fault> {
    let mut invocation = invocation.clone();
    let Settings { runtime, toolchain, mirror, .. } = invocation.settings;
    invocation.settings = Settings { runtime, toolchain, mirror, ..settings() };
    invocation.ui = Ui::Silent;

    let launch = Launch::new(&invocation, None, file)?;
    let options = GdbOptions::scripted("set filename-display absolute", &Fault::COMMANDS);
    let mut workload = workload(&launch, file, &options)?;
    workload.streams.is_captured = true;
    let output = launch.run_within(&workload, READ_TIMEOUT)?.output;
    Fault::parse(file, &output).ok_or_else(|| {
        Error::new(format!("cuda-gdb finds no kernel in {}", file.display()))
            .causes(output.lines().take(4).map(Into::into))
            .hint("a dump needs a cuda-gdb as new as the driver that wrote it: see --toolchain")
            .hint("if cuda-gdb is new enough, the file is damaged: make or copy it again")
    })
}
