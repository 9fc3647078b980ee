//! Puts host stacks into the form that a report shows, and finds the stack of a kernel's launch.

use super::frame::base_name;
use super::log::has_users_code;
use super::model::Role;
use super::names::unqualified;
use super::{Finding, Frame, ProcessRecord};

/// The starts of the names of the functions that launch a kernel, without leading underscores.
const LAUNCH_FUNCTIONS: [&str; 6] = [
    "cuLaunch",
    "cudaLaunch",
    "cuGraphLaunch",
    "cudaGraphLaunch",
    "device_stub",
    "wrapper__device_stub",
];

pub fn is_interpreter(module: &str) -> bool {
    base_name(module).trim_start_matches("lib").starts_with("python")
}

/// One thread's stack, with its Python frames in place of the interpreter's own frames.
pub fn interleave(mut native: Vec<Frame>, mut python: Vec<Frame>) -> Vec<Frame> {
    // Beyond this frame, a worker of `multiprocessing` has a copy of its parent's stack.
    let is_workers_start = |frame: &Frame| {
        frame.is_named(|it| it == "_bootstrap")
            && frame.file.as_ref().is_some_and(|it| it.ends_with("/multiprocessing/process.py"))
    };
    python.truncate(python.iter().position(is_workers_start).map_or(usize::MAX, |it| it + 1));

    let in_interpreter = |frame: &Frame| frame.module.as_deref().is_some_and(is_interpreter);
    match native.iter().position(in_interpreter).zip(native.iter().rposition(in_interpreter)) {
        Some((first, last)) if !python.is_empty() => {
            // A program that embeds Python has frames of its own outside the interpreter's.
            let outer = native.split_off(last + 1).into_iter().filter(Frame::is_users);
            native.into_iter().take(first).chain(python).chain(outer).collect()
        }
        _ => native.into_iter().chain(python).collect(),
    }
}

/// The part of a stack that led to a launch, or `None` if the stack is not in a launch.
pub(super) fn callers_of_launch(frames: &[Frame], kernel: Option<&str>) -> Option<Vec<Frame>> {
    let is_launch = |frame: &Frame| {
        let is_match = |name: &str| {
            LAUNCH_FUNCTIONS.iter().any(|it| name.trim_start_matches('_').starts_with(it))
        };
        frame.module.is_some() && frame.is_named(is_match)
    };
    let callers = &frames[frames.iter().rposition(is_launch)? + 1..];
    // nvcc generates a host function with the kernel's name, at the line of the kernel itself.
    let is_generated = |frame: &Frame| {
        frame.module.is_some() && frame.is_named(|it| Some(unqualified(it)) == kernel)
    };
    Some(callers[usize::from(callers.first().is_some_and(is_generated))..].into())
}

pub(super) fn is_graph_launch(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| frame.is_named(|name| name.contains("GraphLaunch")))
}

/// Adds to a kernel's finding the stack of its launch, or else the places where the host is.
///
/// `launcher` is the thread that launched the kernel, if that is known. Only a blocking launch is
/// still on that thread's stack: otherwise the thread may be in a later launch.
pub(super) fn add_launch(
    finding: &mut Finding,
    process: &ProcessRecord,
    launcher: Option<u32>,
    is_blocking: bool,
) {
    let launcher = launcher.and_then(|id| process.thread(id));
    let threads = launcher.map_or(&process.threads[..], std::slice::from_ref);
    let kernel = finding.kernel.as_deref();
    let mut launches: Vec<_> =
        threads.iter().filter_map(|it| callers_of_launch(&it.frames, kernel)).collect();
    if is_blocking && launches.len() == 1 {
        finding.host_frames = launches.remove(0);
        if has_users_code(&finding.host_frames) {
            return;
        }
        finding.notes.extend(why_no_launching_line(&finding.host_frames));
    }
    for thread in process.users_threads() {
        finding.relate(Role::HostThread, thread.frames.clone());
    }
}

/// Explains a launch that has none of the user's frames.
pub(super) fn why_no_launching_line(frames: &[Frame]) -> Option<String> {
    let is_backward =
        |frame: &Frame| frame.is_named(|it| it.starts_with("torch::autograd::Engine"));
    let operation = frames.iter().find_map(|frame| {
        frame.function.as_ref()?.strip_prefix("torch::autograd::generated::")?.split("::").next()
    });
    if frames.is_empty() || frames.iter().any(Frame::is_users) {
        None
    } else if frames.iter().any(is_backward) {
        let operation = operation.map(|name| format!(" ({name})")).unwrap_or_default();
        Some(format!(
            "no line of yours launched it: PyTorch runs the backward pass{operation} on its own thread"
        ))
    } else {
        Some("no line of yours launched it: the launching thread has only library code".into())
    }
}
