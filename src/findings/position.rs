//! Says where each process of a job is, and merges the processes that are at the same place.

use std::collections::BTreeSet;

use super::dump::KernelState;
use super::frame::base_name;
use super::host_stack::{add_host_threads, add_launch};
use super::model::{Role, merge};
use super::{Finding, Frame, Kind, ProcessRecord, Report};
use crate::error::Result;
use crate::text::{enumerated, listed_briefly};

/// `kind` is [`Kind::Hang`] or [`Kind::Running`]. Each process comes with its running kernels, or
/// with the reason why they are not known.
pub fn positions(
    kind: Kind,
    processes: Vec<(ProcessRecord, Result<Vec<KernelState>>)>,
    is_blocking: bool,
) -> Report {
    let mut report = Report::default();
    let is_of_interest = |(process, kernels): &(ProcessRecord, Result<Vec<_>>)| {
        process.users_threads().next().is_some() || kernels.as_ref().is_ok_and(|it| !it.is_empty())
    };
    // Launchers and helpers only wait for the others. But a job may consist only of such code.
    let shows_all = !processes.iter().any(is_of_interest);
    let is_alone = processes.len() == 1;
    let (mut found, mut left_out, mut busy) = (Vec::new(), Vec::new(), BTreeSet::new());
    for entry in processes {
        let is_shown = shows_all || is_of_interest(&entry);
        let (process, kernels) = entry;
        let kernels = kernels.unwrap_or_else(|error| {
            let (pid, cause) = (process.pid, error.summary());
            report.notes.push(format!("the kernels of process {pid} are not known: {cause}"));
            Vec::new()
        });
        let name = format!("{} (pid {})", process.name, process.pid);
        report.notes.extend(process.is_suspended.then(|| format!("{name} is suspended")));
        // A blocking launch would still be on the stack if its kernel were running.
        let may_have_kernel = process.was_spared_dump && process.has_gpu_context() && !is_blocking;
        report.notes.extend(may_have_kernel.then(|| {
            format!("the kernels of {name} are not known: it was not stuck waiting for them")
        }));
        if !is_shown {
            match process.threads.iter().all(|thread| thread.frames.is_empty()) {
                true => report.notes.push(format!("the stacks of {name} could not be read")),
                false => left_out.push(name),
            }
            continue;
        }
        busy.extend(is_busy(&process).then_some(process.pid));
        found.extend(findings_of(&process, kernels, is_blocking).into_iter().map(|mut finding| {
            finding.ranks.extend(process.rank);
            finding.pids.extend((process.pid != 0).then_some(process.pid));
            Finding { kind, count: 1, ..finding }
        }));
    }

    let stacks = Vec::from_iter(found.iter().map(|it| (it.pids.clone(), it.host_frames.clone())));
    report.findings = merge(found, |it| {
        let related = it.related.iter().filter(|it| it.role == Role::HostThread);
        let stacks = [&it.host_frames].into_iter().chain(related.map(|it| &it.frames));
        let users_frames = |frames: &Vec<Frame>| {
            (
                Frame::place(frames),
                Vec::from_iter(frames.iter().filter(|it| it.is_users()).cloned()),
            )
        };
        (
            it.kernel.clone(),
            Frame::place(&it.device_frames),
            Vec::from_iter(stacks.map(users_frames)),
        )
    });
    // The few that differ from the rest are usually the ones that the rest wait for.
    report
        .findings
        .sort_by_key(|it| (it.pids.len(), it.kernel.is_none(), it.ranks.first().copied()));
    for finding in &mut report.findings {
        let merged = stacks
            .iter()
            .filter(|(pids, _)| finding.kernel.is_none() && !pids.is_disjoint(&finding.pids));
        merged.for_each(|(_, other)| keep_shared_library_frames(&mut finding.host_frames, other));
        finding.message = describe(finding, is_alone, !finding.pids.is_disjoint(&busy));
    }
    if !left_out.is_empty() {
        report.notes.push(format!("only library code is running in {}", listed_briefly(&left_out)));
    }
    report
}

/// Processes at the same line of the user's may be at different places in the library that it calls.
fn keep_shared_library_frames(frames: &mut Vec<Frame>, other: &[Frame]) {
    let users = |frames: &[Frame]| frames.iter().position(Frame::is_users);
    let Some((own, others)) = users(frames).zip(users(other)) else { return };
    let from_outside = frames[..own].iter().rev().zip(other[..others].iter().rev());
    let shared = from_outside.take_while(|(a, b)| a.function == b.function).count();
    frames.drain(..own - shared);
}

fn findings_of(
    process: &ProcessRecord,
    kernels: Vec<KernelState>,
    is_blocking: bool,
) -> Vec<Finding> {
    if !kernels.is_empty() {
        let with_launch = |KernelState { mut finding, .. }| {
            match is_blocking {
                true => add_launch(&mut finding, process),
                false => add_host_threads(&mut finding, process),
            }
            finding
        };
        return kernels.into_iter().map(with_launch).collect();
    }
    let mut threads: Vec<_> = process.users_threads().collect();
    // A thread that sleeps will wake by itself, so another thread is more likely to be stuck.
    let is_sleep = |frame: &Frame| frame.is_named(|name| name.ends_with("nanosleep"));
    threads.sort_by_key(|thread| thread.frames.iter().take(3).any(is_sleep));
    let (mut threads, mut finding) = (threads.into_iter(), Finding::default());
    let first = threads.next().or(process.threads.first());
    finding.host_frames = first.map(|thread| thread.frames.clone()).unwrap_or_default();
    threads.for_each(|thread| finding.relate(Role::HostThread, thread.frames.clone()));
    vec![finding]
}

fn is_busy(process: &ProcessRecord) -> bool {
    // A thread that waits for the GPU spins in the driver, and so also uses a processor.
    let mut threads = process.users_threads().chain(process.threads.first());
    process.is_moving || threads.any(|it| it.is_running && !it.is_in_driver())
}

/// For example, `ranks 0, 1 and 3 wait at train.py:88`.
fn describe(finding: &Finding, is_alone: bool, is_busy: bool) -> String {
    let is_plural = finding.pids.len() > 1;
    let subject = match (finding.ranks.len() == finding.pids.len().max(1), is_plural) {
        (true, true) => format!("ranks {}", enumerated(&finding.ranks)),
        (true, false) => format!("rank {}", enumerated(&finding.ranks)),
        _ if is_alone => "the program".into(),
        (false, true) => format!("processes {}", enumerated(&finding.pids)),
        (false, false) => format!("process {}", enumerated(&finding.pids)),
    };
    let (is, waits) = if is_plural { ("are", "wait") } else { ("is", "waits") };
    let line = |frames| {
        let frame = Frame::main(frames)?;
        Some(format!("at {}:{}", base_name(frame.file.as_ref()?), frame.line?))
    };
    if let Some(kernel) = &finding.kernel {
        let line = line(&finding.device_frames).map(|it| format!(", {it}")).unwrap_or_default();
        return format!("{subject} {is} in kernel {kernel}{line}");
    }
    let function = || {
        let Frame { function, module, .. } = Frame::main(&finding.host_frames)?;
        Some(format!("in {}", function.as_deref().or(module.as_deref().map(base_name))?))
    };
    match line(&finding.host_frames).or_else(function) {
        Some(place) if is_busy => format!("{subject} {is} running {place}"),
        Some(place) => format!("{subject} {waits} {place}"),
        None => format!("{subject} {is} at a place that is not known"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_frame_of_only_one_process_is_dropped() {
        let frame = |function: &str, file: &str| Frame {
            function: Some(function.into()),
            file: Some(file.into()),
            line: Some(1),
            ..Frame::default()
        };
        let library = |function| frame(function, "/usr/lib/python3.12/multiprocessing/queues.py");
        let shared = vec![library("get"), frame("worker", "/src/pipeline.py")];
        let [mut locked, reading] =
            ["acquire", "read"].map(|it| [vec![library(it)], shared.clone()].concat());
        keep_shared_library_frames(&mut locked, &reading);
        assert_eq!(locked, shared);
    }
}
