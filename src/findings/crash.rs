//! Combines a job's dumps with the monitor's log.

use std::path::PathBuf;
use std::time::SystemTime;

use super::dump::KernelState;
use super::host_stack::{add_host_threads, add_launch, is_graph_launch};
use super::model::merge;
use super::{Crash, Finding, Frame, Kind, Log, ProcessRecord, Report, ThreadStack, positions};
use crate::error::Result;

/// The highest address that is taken to come from a null pointer and a small offset.
const NULL_PAGE: u64 = 4096;

pub struct DumpFile {
    pub path: PathBuf,
    /// The process that wrote it, if the file's name says so.
    pub pid: Option<u32>,
    pub created: Option<SystemTime>,
    pub kernels: Result<Vec<KernelState>>,
}

/// The failures come first, in the order of their times. Where the job was stopped comes last.
pub fn explain(log: &Log, dumps: &[DumpFile]) -> Report {
    let unknown = |pid: Option<u32>| ProcessRecord { pid: pid.unwrap_or(0), ..Default::default() };
    let is_logged = |dump: &&DumpFile| log.processes.iter().any(|it| Some(it.pid) == dump.pid);
    let logged = (log.processes.iter())
        .map(|it| (it.clone(), dumps.iter().find(|dump| dump.pid == Some(it.pid))));
    let unlogged = dumps.iter().filter(|it| !is_logged(it)).map(|it| (unknown(it.pid), Some(it)));

    let (mut failures, mut stopped) = (Vec::new(), Vec::new());
    for (process, dump) in logged.chain(unlogged) {
        let time = [process.failed_at, dump.and_then(|it| it.created)].into_iter().flatten().min();
        let found = failures_of(&process, dump, log.has_blocking_launches);
        if found.is_empty() && (process.was_stopped || dump.is_some()) {
            stopped.push((process, dump.map_or(Ok(Vec::new()), running_kernels)));
        }
        failures.extend(found.into_iter().map(|finding| (time, finding)));
    }
    failures.sort_by_key(|&(time, _)| time);
    let mut findings = merge(failures.into_iter().map(|(_, finding)| finding), |it| {
        let places = [&it.device_frames, &it.host_frames].map(|frames| Frame::place(frames));
        (it.kind, it.message.clone(), it.kernel.clone(), places)
    });
    for later in findings.iter_mut().skip(1) {
        later.notes.push("this came after the first finding, and may be a result of it".into());
    }
    let mut report = positions(Kind::Hang, stopped, log.has_blocking_launches);
    report.findings.splice(0..0, findings);

    let dumps_off = log.processes.iter().find_map(|it| it.dumps_off.as_ref());
    report.notes.extend(dumps_off.map(|message| {
        format!("GPU dumps were turned off, as a profiler does, so a GPU fault cannot be located: {message}")
    }));
    report
}

fn running_kernels(dump: &DumpFile) -> Result<Vec<KernelState>> {
    let mut kernels = dump.kernels.clone()?;
    kernels.iter_mut().for_each(|it| it.finding.dump = Some(dump.path.clone()));
    Ok(kernels)
}

fn failures_of(
    process: &ProcessRecord,
    dump: Option<&DumpFile>,
    is_blocking: bool,
) -> Vec<Finding> {
    let kernel = match dump.map(|dump| &dump.kernels) {
        Some(Ok(kernels)) => kernels.iter().find(|it| it.finding.kind != Kind::Hang).cloned(),
        Some(Err(error)) if !process.was_stopped => {
            let mut finding = Finding::new(Kind::Fault, "a kernel failed");
            finding.notes.push(error.summary());
            Some(KernelState { finding, is_on_gpu: false })
        }
        _ => None,
    };
    // A failed assertion stops its kernel, so that kernel cannot have ended.
    let is_on_gpu = !process.assertions.is_empty() || kernel.iter().any(|it| it.is_on_gpu);
    let is_readable = |dump: &&DumpFile| dump.kernels.is_ok();
    let dump = dump.filter(is_readable).map(|dump| dump.path.clone());
    let from_dump = kernel.map(|kernel| Finding { dump, ..kernel.finding });

    let assertions = process.assertions.iter();
    let mut findings: Vec<_> =
        assertions.map(|it| it.finding(from_dump.clone().unwrap_or_default())).collect();
    findings.extend(from_dump.filter(|_| process.assertions.is_empty()));
    for finding in findings.iter_mut().filter(|_| !process.threads.is_empty()) {
        add_host_side(finding, process, is_blocking, is_on_gpu);
    }
    // The driver aborts a process after writing its dump, which is not a second bug.
    let crash = process.crash.filter(|crash| crash.is_fatal && findings.is_empty());
    findings.extend(crash.map(|crash| host_crash(process, crash)));
    for finding in &mut findings {
        finding.ranks.extend(process.rank);
        finding.pids.extend((process.pid != 0).then_some(process.pid));
    }
    findings
}

/// Only a blocking launch is still on the host's stack, and only until its kernel ends.
fn add_host_side(
    finding: &mut Finding,
    process: &ProcessRecord,
    is_blocking: bool,
    is_on_gpu: bool,
) {
    let in_graph = process.threads.iter().any(|thread| is_graph_launch(&thread.frames));
    // The warp that faulted may have ended, and a later kernel of the graph taken its place.
    if in_graph && finding.kind == Kind::Fault {
        (finding.block, finding.thread, finding.thread_range) = (None, None, None);
    }
    let note = match (is_blocking, is_on_gpu) {
        (true, true) => return add_launch(finding, process),
        (true, false) if in_graph && finding.kernel.is_some() => {
            add_launch(finding, process);
            let note = "the kernel had ended: it is in this graph, or ran just before the graph";
            return finding.notes.push(note.into());
        }
        (true, false) => {
            finding.hints.push("`cudabox check` gives the launching line".into());
            "the kernel may have ended before its fault was reported"
        }
        (false, _) => "launches did not wait for their kernels",
    };
    add_host_threads(finding, process);
    finding.notes.push(format!("{note}, so the launching line is not known"));
}

fn host_crash(process: &ProcessRecord, crash: Crash) -> Finding {
    let (name, meaning) = match crash.signal {
        libc::SIGSEGV => ("SIGSEGV", "segmentation fault on the host"),
        libc::SIGBUS => ("SIGBUS", "bus error on the host"),
        libc::SIGFPE => ("SIGFPE", "arithmetic error on the host"),
        libc::SIGILL => ("SIGILL", "illegal instruction on the host"),
        libc::SIGTRAP => ("SIGTRAP", "breakpoint on the host"),
        _ => ("SIGABRT", "the program aborted"),
    };
    let message = match crash.sender {
        Some(_) => format!("another process ended the program with {name}"),
        None => format!("{meaning} ({name})"),
    };
    let mut finding = Finding::new(Kind::HostCrash, message);
    finding.host_frames =
        process.thread(crash.thread).map(|it| it.frames.clone()).unwrap_or_default();
    if !super::log::has_users_code(&finding.host_frames) {
        add_host_threads(&mut finding, process);
    }
    if finding.host_frames.len() >= ThreadStack::MAX_CALLS && crash.address.is_some() {
        let depth = ThreadStack::MAX_CALLS;
        let note = format!("calls are at least {depth} deep, so the stack has probably overflowed");
        finding.notes.push(note);
    }
    finding.notes.extend(crash.address.map(|address| match address {
        ..NULL_PAGE => format!("the address is {address:#x}, as from a null pointer"),
        _ => format!("the address is {address:#x}"),
    }));
    finding
}
