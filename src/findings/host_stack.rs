//! Puts host stacks into the form that a report shows, and finds the stack of a kernel's launch.

use super::frame::base_name;
use super::log::has_users_code;
use super::model::Role;
use super::names::unqualified;
use super::{Finding, Frame, ProcessRecord, ThreadStack};

/// The starts of the names of the functions that launch a kernel, without leading underscores.
const LAUNCH_FUNCTIONS: [&str; 6] = [
    "cuLaunch",
    "cudaLaunch",
    "cuGraphLaunch",
    "cudaGraphLaunch",
    "device_stub",
    "wrapper__device_stub",
];

/// The driver's functions that destroy a context. `cudaDeviceReset` calls one of them.
pub const DESTROYING_FUNCTIONS: [&str; 4] =
    ["cuCtxDestroy", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2"];
/// These destroy a context if they release its last reference.
pub const RELEASING_FUNCTIONS: [&str; 2] =
    ["cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2"];

pub fn is_interpreter(module: &str) -> bool {
    base_name(module).trim_start_matches("lib").starts_with("python")
}

/// One thread's stack, with its Python frames in place of the interpreter's own frames.
pub fn interleave(mut native: Vec<Frame>, mut python: Vec<Frame>) -> Vec<Frame> {
    // Beyond this frame, a process of `multiprocessing` has a copy of its parent's stack, or a
    // generated program.
    let is_workers_start = |frame: &Frame| {
        frame.is_named(|it| it.ends_with("_bootstrap") || it == "main")
            && frame.file.as_ref().is_some_and(|it| it.contains("/multiprocessing/"))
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
pub(super) fn callers_of_launch(frames: &[Frame]) -> Option<&[Frame]> {
    let is_launch = |frame: &Frame| {
        let is_match = |name: &str| {
            LAUNCH_FUNCTIONS.iter().any(|it| name.trim_start_matches('_').starts_with(it))
        };
        frame.module.is_some() && frame.is_named(is_match)
    };
    let launch = frames.iter().rposition(is_launch)?;
    Some(&frames[launch + 1 + usize::from(kernel_in_launch(frames).is_some())..])
}

/// The kernel that a stack is launching, if nvcc compiled the launch. nvcc generates a host
/// function with the kernel's name, which calls a stub whose name contains that name.
pub(super) fn kernel_in_launch(frames: &[Frame]) -> Option<&str> {
    let stub = frames.iter().rposition(|frame| frame.is_named(|it| it.contains("device_stub")))?;
    let name = unqualified(frames.get(stub + 1)?.function.as_ref()?);
    let (mangled, wrapper) = (format!("{}{name}", name.len()), format!("device_stub_{name}"));
    frames[stub].is_named(|it| it.contains(&mangled) || it.ends_with(&wrapper)).then_some(name)
}

fn destroys_context(frames: &[Frame]) -> bool {
    let mut names = DESTROYING_FUNCTIONS.into_iter().chain(RELEASING_FUNCTIONS);
    names.any(|name| frames.iter().any(|frame| frame.is_named(|it| it == name)))
}

pub(super) fn is_graph_launch(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| frame.is_named(|name| name.contains("GraphLaunch")))
}

/// Adds the stack of a blocking launch whose kernel is still on the GPU, or else the places where
/// the host is. A dump does not say which thread launched a kernel.
pub(super) fn add_launch(finding: &mut Finding, process: &ProcessRecord) {
    let stacks = || process.threads.iter().map(|thread| &thread.frames[..]);
    let is_other_kernel = |frames: &&[Frame]| {
        kernel_in_launch(frames).zip(finding.kernel.as_deref()).is_some_and(|(a, b)| a != b)
    };
    let possible = || stacks().filter(|frames| !is_other_kernel(frames));
    let mut launches: Vec<_> = possible().filter_map(callers_of_launch).collect();
    // Libraries such as cuBLAS may launch through functions that have no names.
    if launches.is_empty() {
        let callers =
            process.threads.iter().filter(|it| it.is_in_driver() && !it.is_started_by_driver());
        let callers = callers.map(|it| &it.frames[..]);
        launches = callers.filter(|it| !is_other_kernel(it) && !destroys_context(it)).collect();
    }
    match launches[..] {
        [only] => {
            finding.host_frames = only.into();
            finding.notes.extend(why_no_launching_line(only));
        }
        [] => {}
        _ => finding.notes.push("any of several host threads may have launched it".into()),
    }
    if !has_users_code(&finding.host_frames) {
        add_host_threads(finding, process);
    }
}

/// Adds the places where the user's code is, with no claim that they caused the finding.
pub(super) fn add_host_threads(finding: &mut Finding, process: &ProcessRecord) {
    for ThreadStack { frames, .. } in process.users_threads() {
        finding.relate(Role::HostThread, callers_of_launch(frames).unwrap_or(frames).into());
    }
}

/// Explains a launch that has none of the user's frames.
pub(super) fn why_no_launching_line(frames: &[Frame]) -> Option<String> {
    let is_backward =
        |frame: &Frame| frame.is_named(|it| it.starts_with("torch::autograd::Engine"));
    let operation = frames.iter().find_map(|frame| {
        frame
            .function
            .as_ref()?
            .strip_prefix("torch::autograd::generated::")?
            .split([':', '_'])
            .next()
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stack is a list of `FUNCTION@MODULE`, innermost first.
    fn launched_from(kernel: &str, stacks: &[&str]) -> Option<String> {
        let frame = |text: &str| {
            let (function, module) = text.split_once('@').unwrap();
            Frame { module: Some(module.into()), ..Frame::native(Some(function), None, None) }
        };
        let thread = |stack: &&str| ThreadStack {
            frames: stack.split(' ').map(frame).collect(),
            ..ThreadStack::default()
        };
        let threads = stacks.iter().map(thread).collect();
        let mut finding = Finding { kernel: Some(kernel.into()), ..Finding::default() };
        add_launch(&mut finding, &ProcessRecord { threads, ..ProcessRecord::default() });
        Frame::main(&finding.host_frames)?.function.clone()
    }

    #[test]
    fn a_launch_is_named_only_if_no_other_thread_can_have_made_it() {
        let fill = "cuLaunchKernel@libcuda.so __device_stub__Z4fillPf@app fill@app first@app";
        let scale = "cuLaunchKernel@libcuda.so __device_stub__Z5scalePf@app scale@app second@app";
        let inlined = "cuLaunchKernel@libcuda.so __device_stub__Z8fill_allPf@app fill@app main@app";
        let (unnamed, drivers) = ("@libcuda.so @libcublas.so solve@app", "@libcuda.so @libc.so");
        for (kernel, stacks, expected) in [
            ("fill", &[scale, fill, drivers][..], Some("first")),
            ("fill", &[scale], None),
            ("fill", &[fill, fill], None),
            ("fill_all", &[inlined], Some("fill")),
            ("gemm", &[drivers, unnamed], Some("solve")),
            ("gemm", &[unnamed, unnamed], None),
            ("gemm", &["cuCtxDestroy_v2@libcuda.so main@app"], None),
        ] {
            assert_eq!(launched_from(kernel, stacks).as_deref(), expected, "{stacks:?}");
        }
    }
}
