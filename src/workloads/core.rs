//! A GPU core dump: its findings, and a cuda-gdb that has it open. This needs no GPU.

use std::path::Path;

use serde::Serialize;

use super::evidence::{read_dump, read_log};
use super::sources::Sources;
use crate::config::{ImageChoice, Request, Settings};
use crate::debugger::GdbOptions;
use crate::debugger::startup::Startup;
use crate::error::{Error, Result};
use crate::findings::{self, Index, Report};
use crate::launch::Launch;
use crate::plan::Workload;
use crate::probe::dump;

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
    let startup = Startup { defers_symbols: false, ..options.startup() };
    startup.apply(&mut workload, |startup| [open.to_vec(), options.argv(startup)].concat());
    workload.setup.links.push((link.into(), file.into()));
    workload.input_files.push(file.into());
    Ok(workload)
}

/// What `core --json` prints: the first finding's main facts, and then the whole report.
#[derive(Serialize)]
pub struct Summary {
    dump: String,
    exception: Option<&'static str>,
    kernel: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    block: Option<Index>,
    thread: Option<Index>,
    #[serde(flatten)]
    report: Report,
}

impl Summary {
    pub fn new(file: &Path, report: Report) -> Self {
        let first = report.findings.first().cloned().unwrap_or_default();
        let frame = first.device_frames.first().cloned().unwrap_or_default();
        Self {
            dump: file.display().to_string(),
            exception: first.exception,
            kernel: first.kernel,
            file: frame.file,
            line: frame.line,
            block: first.block,
            thread: first.thread,
            report,
        }
    }
}

/// The findings in one dump. If `why` has left its log beside the dump, they have host stacks too.
pub fn explain(file: &Path) -> Result<Report> {
    let dump = read_dump(file);
    if dump.kernels.clone()?.is_empty() {
        return Err(Error::new(format!("there is no kernel in {}", file.display()))
            .hint("if one was running, the file is damaged: make or copy it again"));
    }
    let mut log = read_log(file.parent().unwrap_or(file))?;
    log.processes.retain(|process| Some(process.pid) == dump.pid);
    let mut report = findings::explain(&log, &[dump]);
    Sources::default().add_to(&mut report);
    Ok(report)
}
