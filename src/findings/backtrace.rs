//! Reads where a live process's kernel is from the output of cuda-gdb.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::dump::KernelState;
use super::model::Role;
use super::names::unqualified;
use super::{Finding, Frame, Kind};
use crate::error::{Error, Result};

/// Without symbols, attaching to PyTorch takes a fifteenth of the time.
pub const SETTINGS: [&str; 5] = [
    "set auto-solib-add off",
    "set filename-display absolute",
    "set print frame-arguments none",
    "set width 0",
    "set cuda api_failures ignore",
];
/// The commands whose output [`parse`] reads.
pub const COMMANDS: [&str; 3] =
    ["info cuda kernels", "info cuda threads block current", "backtrace"];

const NO_KERNELS: &str = "No CUDA kernels";

/// For example, `#1  0x7f in fill<int><<<(1,1,1),(32,1,1)>>> (to=...) at /k.cu:9`. With only line
/// information, ` in NAME inlined from k.cu:20` may follow.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    let call = r"^#[0-9]+ +(?:0x[0-9a-f]+ in )?(.*?)(<<<.*>>>)? \([^()]*\)";
    let place = r"(?: at (.*?):([0-9]+))?(?: in (.*) inlined from (.*):([0-9]+))?$";
    Regex::new(&format!("{call}{place}")).expect("the pattern is valid")
});

/// A range of threads that are at one instruction: their number, and their file and line.
static THREADS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^[* ](?: +\([0-9,]+\)){4} +([0-9]+) +0x[0-9a-f]+ +([^ ].*?) +([0-9]+) *$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The kernel that cuda-gdb has put in focus, if any is running.
pub fn parse(output: &str) -> Result<Vec<KernelState>> {
    if output.contains(NO_KERNELS) {
        return Ok(Vec::new());
    }
    // cuda-gdb also prints the innermost frame when it attaches.
    let backtrace = &output[output.rfind("\n#0 ").unwrap_or(output.len())..];
    let mut finding = Finding::new(Kind::Hang, "");
    for parts in backtrace.lines().filter_map(|line| FRAME.captures(line)) {
        let text = |group| parts.get(group).map(|it| it.as_str());
        let frame = |name, file, line| {
            Frame::native(text(name), text(file), text(line).and_then(|it| it.parse().ok()))
        };
        match text(5) {
            Some(_) => finding.device_frames.extend([frame(5, 3, 4), frame(1, 6, 7)]),
            None => finding.device_frames.push(frame(1, 3, 4)),
        }
        if text(2).is_some() {
            finding.kernel = frame(1, 3, 4).function.map(|name| unqualified(&name).into());
            add_other_threads(&mut finding, output);
            return Ok(vec![KernelState { finding, is_on_gpu: true }]);
        }
    }
    let last_line = output.lines().rfind(|it| !it.trim().is_empty() && !it.starts_with(['#', '[']));
    Err(Error::new("cuda-gdb did not show them").causes(last_line.map(Into::into)))
}

/// The thread in focus may only be waiting for another. So the line that has the fewest of the
/// block's threads comes first.
fn add_other_threads(finding: &mut Finding, output: &str) {
    let mut counts = BTreeMap::<_, u64>::new();
    for parts in output.lines().filter_map(|line| THREADS.captures(line)) {
        let (_, [count, file, line]) = parts.extract();
        *counts.entry((file, line.parse().ok())).or_default() +=
            count.parse().unwrap_or(1_u32) as u64;
    }
    let mut places: Vec<_> = counts.into_iter().collect();
    places.sort_by_key(|&(_, count)| count);
    let in_focus = finding.device_frames.clone();
    let stack = |((file, line), _): ((&str, _), _)| {
        let is_here = |it: &Frame| it.line == line && it.file.as_deref() == Some(file);
        match in_focus.iter().any(is_here) {
            true => in_focus.clone(),
            false => vec![Frame::native(None, Some(file), line)],
        }
    };
    let mut stacks = places.into_iter().map(stack);
    stacks.next().into_iter().for_each(|frames| finding.device_frames = frames);
    stacks.for_each(|frames| finding.relate(Role::OtherGpuThreads, frames));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_calls_and_inlined_calls() {
        let output = "#0  noise ()\n\
            #0  0x7f in put<float> (at=...) at /a b/c.h:3 in _Z3addf inlined from c.h:8\n\
            #1  0x7f in n::fill<float, 2><<<(1,2,1),(32,1,1)>>> (to=...) at /a b/k.cu:20\n";
        let finding = parse(output).unwrap().remove(0).finding;
        let frame = |name, file, line| Frame::native(Some(name), Some(file), Some(line));
        assert_eq!(finding.kernel.as_deref(), Some("fill"));
        assert_eq!(
            finding.device_frames,
            [
                frame("add", "/a b/c.h", 3),
                frame("put", "c.h", 8),
                frame("n::fill", "/a b/k.cu", 20)
            ]
        );
    }

    #[test]
    fn a_failed_attach_is_not_taken_for_an_idle_gpu() {
        assert!(parse("No CUDA kernels.\n#0  0x7f in ?? ()\n").unwrap().is_empty());
        let error = parse("ptrace: Operation not permitted.\n").unwrap_err();
        assert!(error.summary().ends_with("Operation not permitted."));
    }
}
