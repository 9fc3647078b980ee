//! Keeps conditional breakpoints in kernels, and explains the breakpoints that were never hit.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::text::counted;

/// The file, among the session's artifacts, that `scripts/breakpoints.py` writes.
/// The dot makes it [hidden](crate::plan::Directories::artifacts).
pub const FILE: &str = ".breakpoints.json";

const HOW_TO_ADD_G: [&str; 4] = [
    "a breakpoint in a kernel needs -G:",
    "  nvcc               nvcc -g -G",
    "  CMake              -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CUDA_FLAGS=-G",
    "  PyTorch extension  cudabox debug --device-debug, or NVCC_APPEND_FLAGS='-g -G' when you build it",
];

/// A command that sets a breakpoint, up to its condition.
static CONDITIONAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[ \t]*t?b(?:r|re|rea|reak)?[ \t]+(?:.*?[ \t])??(if[ \t(])")
        .expect("the pattern is valid")
});

/// Until a kernel is loaded, cuda-gdb knows only the host's side of its file. It would refuse a
/// condition on the kernel's variables, and so set no breakpoint.
pub fn with_forced_condition(command: &OsStr) -> OsString {
    let forced = command.to_str().and_then(|text| {
        let (location, condition) = text.split_at(CONDITIONAL.captures(text)?.get(1)?.start());
        let is_forced = location.split_whitespace().any(|word| word.starts_with("-force"));
        (!is_forced).then(|| format!("{location}-force-condition {condition}"))
    });
    forced.map_or_else(|| command.into(), Into::into)
}

#[derive(Deserialize)]
pub struct History {
    /// How many breakpoints were set before the program first ran.
    count_before_run: usize,
    has_run: bool,
    /// The program ended before cuda-gdb did.
    has_ended: bool,
    pub exit_code: Option<i32>,
    unhit: Vec<Unhit>,
}

#[derive(Deserialize)]
struct Unhit {
    number: u32,
    location: String,
    was_found: bool,
    has_condition: bool,
}

impl History {
    /// There is none if cuda-gdb has no Python, or was killed.
    pub fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(directory.join(FILE)).ok()?).ok()
    }

    /// Says which breakpoints were never hit, and why. `required` is the number of `--break` options
    /// under `--batch`, and otherwise 0. With 0, a user who quits before the program's end is told
    /// only of the breakpoints that were never found.
    pub fn explain(&self, required: usize) -> Vec<String> {
        if required > 0 && !self.has_run {
            return vec!["no breakpoint was hit: the program did not start".into()];
        }
        let refused = required.saturating_sub(self.count_before_run);
        let refusal = (refused > 0).then(|| {
            format!("cuda-gdb has refused {}: its error is above", counted(refused, "breakpoint"))
        });
        let is_shown = |it: &&Unhit| required > 0 || self.has_ended || !it.was_found;
        let shown = || self.unhit.iter().filter(is_shown);
        let line = |Unhit { number, location, was_found, has_condition }: &Unhit| {
            let why = match (was_found, has_condition) {
                (false, _) if location.contains(".py:") => {
                    "no kernel has that line, and cuda-gdb cannot stop at a line of ordinary Python"
                }
                (false, _) => "no code that the debugged process loaded has that name or line",
                (true, false) => "the debugged process did not get there",
                (true, true) => {
                    "the debugged process did not get there, or its condition was false or invalid"
                }
            };
            format!("breakpoint {number} ({location}) was never hit: {why}")
        };
        // Without `-G`, a kernel's line may still be found, in the host's code after that kernel.
        let may_lack_g = shown().any(|it| !it.was_found || it.location.contains(".cu"));
        let hints = HOW_TO_ADD_G.into_iter().filter(|_| may_lack_g).map(Into::into);
        let children = shown()
            .next()
            .map(|_| "by default, a child process does not stop at breakpoints".into());
        refusal.into_iter().chain(shown().map(line)).chain(children).chain(hints).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_breakpoints_own_condition_is_forced() {
        for (command, expected) in [
            ("break k.cu:11 if row == 37", "break k.cu:11 -force-condition if row == 37"),
            ("tb motif thread 2 if(a) if b", "tb motif thread 2 -force-condition if(a) if b"),
            ("b if x", "b -force-condition if x"),
            ("b lj-force.cu:3 if x", "b lj-force.cu:3 -force-condition if x"),
            ("break k -force if x", "="),
            ("break motif", "="),
            ("bt if x", "="),
            ("echo break k if x", "="),
        ] {
            let expected = if expected == "=" { command } else { expected };
            assert_eq!(with_forced_condition(command.as_ref()), expected);
        }
    }
}
