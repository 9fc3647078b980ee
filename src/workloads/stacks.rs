//! Finds where each process and kernel of a running job is, and lets the job go on.

use std::ffi::OsString;
use std::time::Duration;

use crate::debugger::kernels::{DebuggerPlace, running_kernels};
use crate::error::{Context, Error, Result};
use crate::findings::{Kind, ProcessRecord, Report, positions};
use crate::lease::ListedSession;
use crate::monitor;
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::probe::toolkit::Tool;
use crate::session::SessionClient;
use crate::snapshot::StackReader;

/// The hidden verb that prints the host stacks of processes in its own box.
pub const VERB: &str = "box-stacks";
/// A process that uses a GPU is taken to be stuck if it is at the same lines in every sample.
const EXTRA_SAMPLES: usize = 4;
/// It is not a round number, so that a loop's own period is unlikely to match it.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(37);

/// `root` limits the report to one process, numbered as in the box, and its descendants.
pub fn of_session(session: &ListedSession, root: Option<u32>) -> Result<Report> {
    let client = SessionClient::connect(session)?;
    let details = &client.details;
    let mut processes = details.processes.clone();
    processes.retain(|it| {
        let is_selected = |root| it.pid == root || it.descends_from(root, &details.processes);
        let is_tool = it.name == monitor::VERB || it.name.starts_with("cuda-gdb");
        !is_tool && root.is_none_or(is_selected)
    });
    let records =
        if details.has_our_pids() && processes.iter().all(|it| process::is_traceable(it.pid)) {
            host_stacks(&processes)
        } else {
            // The report names each process that cannot be read.
            for process in &processes {
                client.allow_tracing(process);
            }
            let mut argv = details.job.attach.cudabox.clone();
            argv.push(VERB.into());
            argv.extend(processes.iter().map(|it| OsString::from(it.pid.to_string())));
            let output = client.capture(argv)?;
            let json = output.lines().last().unwrap_or_default();
            serde_json::from_str(json)
                .context(format!("cannot read the stacks in the box: {output}"))?
        };
    report(&processes, records, Some(DebuggerPlace::Session(session)))
}

/// For processes that are in no session. `debugger` is needed if any of them uses a GPU.
pub fn of_processes(processes: &[ProcessInfo], debugger: Option<&Tool>) -> Result<Report> {
    report(processes, host_stacks(processes), debugger.map(DebuggerPlace::Host))
}

pub fn host_stacks(processes: &[ProcessInfo]) -> Vec<ProcessRecord> {
    // This runs on a thread of its own. When that thread ends, the kernel also detaches from the
    // traced threads that did not stop in time.
    let read = || {
        let mut reader = StackReader::default();
        let mut records: Vec<_> = processes.iter().map(|info| reader.read_process(info)).collect();
        for _ in 0..EXTRA_SAMPLES {
            let is_candidate = |it: &ProcessRecord| it.has_gpu_context() && !it.is_moving;
            if records.iter().any(is_candidate) {
                std::thread::sleep(SAMPLE_INTERVAL);
            }
            for (record, info) in records.iter_mut().zip(processes).filter(|it| is_candidate(it.0))
            {
                record.is_moving = !record.is_at_same_place(&reader.read_process(info));
            }
        }
        records
    };
    std::thread::scope(|scope| scope.spawn(read).join()).unwrap_or_default()
}

fn report(
    processes: &[ProcessInfo],
    mut records: Vec<ProcessRecord>,
    place: Option<DebuggerPlace>,
) -> Result<Report> {
    let has_stacks = |record: &ProcessRecord| record.threads.iter().any(|it| !it.frames.is_empty());
    let unreadable: Vec<_> = records.extract_if(.., |record| !has_stacks(record)).collect();
    let obstacle = |record: &ProcessRecord| match processes.iter().find(|it| it.pid == record.pid) {
        Some(info) if info.is_traced => {
            Error::new("a debugger, or `cudabox why`, is attached to it")
                .hint("use that debugger, or press Ctrl-C in `cudabox why`")
        }
        Some(info) => info.why_untraceable(),
        None => Error::new("it has ended"),
    };
    let failure = |record: &ProcessRecord| {
        let why = obstacle(record);
        let message = format!("cannot read the stacks of {} (pid {})", record.name, record.pid);
        Error::new(message).cause(why.message).hints(why.hints)
    };
    if records.is_empty() {
        return Err(unreadable
            .last()
            .map_or_else(|| Error::new("the job has no process"), failure));
    }

    let kernels = std::thread::scope(|scope| {
        let start = |record: &ProcessRecord| {
            // cuda-gdb hangs on attaching to a process that has no context, and may end one that is
            // in the middle of its calls to the driver.
            let is_stuck = record.has_gpu_context() && !record.is_moving && !record.is_suspended;
            let info = processes.iter().find(|it| it.pid == record.pid && is_stuck);
            let target = place.as_ref().zip(info);
            scope.spawn(move || {
                target.map_or(Ok(Vec::new()), |(it, info)| running_kernels(it, info))
            })
        };
        let threads: Vec<_> = records.iter().map(start).collect();
        let panicked = |_| Err(Error::new("cudabox failed"));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap_or_else(panicked)))
    });
    let moving = records.iter().filter(|record| record.is_moving).count();
    let mut report = positions(Kind::Running, records.into_iter().zip(kernels).collect(), false);
    report.notes.extend((moving > 0).then(|| {
        format!("kernels are not shown for the processes that are making progress ({moving} here)")
    }));
    report.notes.extend(unreadable.iter().map(|record| failure(record).summary()));
    Ok(report)
}
