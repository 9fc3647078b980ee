//! A program under the monitor, with everything turned on that helps to explain a failure.

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use super::dump::{DumpSize, Dumps};
use super::evidence::{read_dump, read_log};
use super::line_info;
use super::sources::Sources;
use crate::error::{Error, Result};
use crate::findings::{self, Log, Report, Stop};
use crate::launch::Launch;
use crate::monitor;
use crate::plan::{Subject, Tool, Workload};
use crate::session::Outcome;

pub struct Why {
    pub workload: Workload,
    dumps: Dumps,
    sources: Sources,
    is_blocking: bool,
}

pub struct Explanation {
    pub report: Report,
    pub stop: Option<Stop>,
}

impl Why {
    /// If `is_blocking`, each launch waits for its kernel to end.
    pub fn new(
        launch: &Launch,
        subject: Subject,
        arguments: &[OsString],
        timeout: Option<Duration>,
        is_blocking: bool,
    ) -> Result<Self> {
        if launch.invocation.settings.sets(super::dump::FILE) {
            return Err(Error::new(format!("`why` cannot use your {}", super::dump::FILE)).hint(
                "leave out that --env; to choose where a dump goes, use `cudabox run --dump`",
            ));
        }
        let directories = launch.directories();
        let mut tool_arguments: Vec<OsString> = vec![monitor::VERB.into()];
        tool_arguments.extend(["--artifacts".into(), directories.artifacts.into()]);
        tool_arguments.extend(["--scratch".into(), directories.scratch.clone().into()]);
        tool_arguments.extend(
            timeout.map(|it| format!("--timeout={}", humantime::format_duration(it)).into()),
        );
        tool_arguments.push("--".into());
        let mut workload = Workload {
            tool: Some(Tool::Cudabox),
            tool_arguments,
            subject: Some(subject),
            arguments: arguments.into(),
            variables: vec![
                (monitor::BLOCKING, is_blocking.then(|| "1".into())),
                ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", Some("1".into())),
                (
                    "CUDA_COREDUMP_PIPE",
                    Some(directories.scratch.join(monitor::pipe_name("%p")).into()),
                ),
            ],
            // LeakSanitizer fails in a process that is being traced.
            appended_options: vec![("LSAN_OPTIONS", "detect_leaks=0")],
            ..Workload::default()
        };
        let dumps = Dumps::enable(launch, DumpSize::Small, &mut workload)?;
        let copies = line_info::enable(launch, &mut workload, is_blocking);
        let sources = Sources::of_session(launch.invocation, copies);
        Ok(Self { workload, dumps, sources, is_blocking })
    }

    /// Also deletes the artifacts that the report does not refer to.
    pub fn explain(self, outcome: &Outcome) -> Result<Explanation> {
        let log = outcome.artifacts.as_deref().map_or_else(|| Ok(Log::default()), read_log)?;
        let files = self.dumps.collect(Some(outcome)).unwrap_or_default();
        let dumps: Vec<_> = files.iter().map(|file| read_dump(file)).collect();
        let mut report = findings::explain(&log, &dumps);
        self.sources.add_to(&mut report);
        add_limits(&mut report, &log, self.is_blocking, outcome.exit.status());

        // A process that was stopped between two kernels writes a dump with nothing in it.
        let (empty, useful): (Vec<_>, Vec<_>) = dumps
            .iter()
            .partition(|dump| dump.kernels.as_ref().is_ok_and(Vec::is_empty) && log.stop.is_some());
        empty.iter().for_each(|dump| drop(fs::remove_file(&dump.path)));
        if let Some(directory) = outcome.artifacts.as_ref().filter(|_| useful.is_empty()) {
            let _ = fs::remove_file(directory.join(monitor::LOG));
            let _ = fs::remove_dir(directory);
        }
        Ok(Explanation { report, stop: log.stop })
    }
}

/// Says what the way of running the program may have hidden or caused.
fn add_limits(report: &mut Report, log: &Log, is_blocking: bool, status: u8) {
    let Report { findings, notes } = report;
    if let Some(error) = &log.trace_error {
        notes.push(format!(
            "host stacks and crashes are not covered, because tracing is forbidden here ({error})"
        ));
        notes.push("a Python program prints its own stacks when it crashes or is stopped".into());
    }
    if findings.is_empty() {
        let ending = match status {
            0 => "the program succeeded".into(),
            status => format!("the program ended with status {status}"),
        };
        notes.insert(0, format!("{ending}, and no GPU fault or crash was seen"));
        let unseen = "a stray access can go unseen, if it does not fault, or if the program then resets the GPU";
        notes.push(format!("{unseen}: `cudabox check` finds those"));
    }
    let is_kernel_stuck = log.stop.is_some() && findings.iter().any(|it| it.kernel.is_some());
    if is_blocking && is_kernel_stuck {
        notes.push("kernels ran one at a time, which deadlocks kernels that wait for each other: --async rules that out".into());
    } else if is_blocking && findings.is_empty() {
        notes.push(
            "kernels ran one at a time, which can hide a race between streams: --async does not"
                .into(),
        );
    }
}
