//! A program under the monitor, with everything turned on that helps to explain a failure.

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use super::dump::{DumpSize, Dumps};
use super::evidence::{read_dump, read_log};
use super::line_info::{self, Build};
use super::sources::Sources;
use crate::error::{Error, Result};
use crate::findings::{self, Log, Report, Stop};
use crate::launch::Launch;
use crate::monitor;
use crate::plan::{Subject, Tool, Workload};
use crate::session::Outcome;

const UNSEEN_ACCESS: &str = "a stray access can go unseen here: `cudabox check` finds those";
const HIDDEN_RACE: &str =
    "kernels ran one at a time, which can hide a race between streams: --async does not";
const FALSE_DEADLOCK: &str = "kernels ran one at a time, which deadlocks kernels that wait for each \
                              other: --async rules that out";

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
        tool_arguments.extend(directories.to_arguments());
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
        let build = if is_blocking { Build::LinesAndWaiting } else { Build::Lines };
        let copies = line_info::enable(launch, &mut workload, build);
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
        add_ending(&mut report, &log, outcome.exit.status());
        if outcome.had_gpu {
            add_gpu_limits(&mut report, &log, self.is_blocking);
        }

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

/// Says how the program ended, where the findings do not.
fn add_ending(Report { findings, notes }: &mut Report, log: &Log, status: u8) {
    if findings.is_empty() && log.stop.is_none() {
        let unseen = "and no GPU fault or crash signal was seen";
        notes.insert(
            0,
            match status {
                0 => format!("the program succeeded, {unseen}"),
                _ => format!("the program ended with status {status}, {unseen}"),
            },
        );
    }
    // After a failure, a launcher kills the other processes.
    if let Some((name, pid)) = &log.first_sigkill
        && (findings.is_empty() || log.stop.is_some())
    {
        notes.push(format!(
            "{name} (pid {pid}) was killed by SIGKILL: by another process, or for lack of memory"
        ));
    }
    notes.extend(log.was_killed.then(|| "the program did not exit, and was killed".into()));
    if let Some(error) = &log.trace_error {
        notes.push(format!(
            "host stacks and crashes are not covered, because tracing is forbidden here ({error})"
        ));
        notes.push("a Python program prints its own stacks when it crashes or is stopped".into());
    }
}

/// Says what the way of running the kernels may have hidden or caused.
fn add_gpu_limits(Report { findings, notes }: &mut Report, log: &Log, is_blocking: bool) {
    let is_kernel_stuck = log.stop.is_some() && findings.iter().any(|it| it.kernel.is_some());
    let limits = [
        (findings.is_empty(), UNSEEN_ACCESS),
        (findings.is_empty() && is_blocking, HIDDEN_RACE),
        (is_kernel_stuck && is_blocking, FALSE_DEADLOCK),
    ];
    notes.extend(limits.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.into()));
}
