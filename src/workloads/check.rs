//! A program under compute-sanitizer, and what the sanitizer has found.

mod results;

use std::ffi::OsString;
use std::fmt;

use clap::ValueEnum;

pub use self::results::Results;
use super::launcher::Launcher;
use crate::config::Settings;
use crate::launch::Launch;
use crate::plan::{Directories, Subject, Tool, Workload};
use crate::text::{enumerated, shell_quoted};

/// The sanitizer records at most this many errors. A single bug can cause billions.
const RECORD_LIMIT: usize = 10_000;

/// The variables that make frameworks allocate each array where the sanitizer can see it. In a
/// framework's own pool, a write past the end of an array lands in memory that is allocated.
const ALLOCATORS: [(&str, Option<&str>); 5] = [
    ("PYTORCH_CUDA_ALLOC_CONF", Some("backend:cudaMallocAsync")),
    ("PYTORCH_ALLOC_CONF", None),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", Some("platform")),
    ("TF_GPU_ALLOCATOR", Some("cuda_malloc")),
    ("WARP_ENABLE_MEMPOOLS_AT_INIT", Some("0")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum SanitizerTool {
    /// Out-of-bounds and misaligned accesses
    Memcheck,
    /// Races on shared memory
    Racecheck,
    /// Reads of global memory that was never written
    Initcheck,
    /// Misuse of barriers
    Synccheck,
    /// All four, one after another
    All,
}

impl SanitizerTool {
    pub const EACH: [Self; 4] = [Self::Memcheck, Self::Racecheck, Self::Initcheck, Self::Synccheck];
}

impl fmt::Display for SanitizerTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct CheckOptions<'a> {
    pub finds_leaks: bool,
    /// The sanitizer prints its own output, and cudabox does not read its results.
    pub is_raw: bool,
    pub sanitizer_arguments: &'a [String],
}

impl CheckOptions<'_> {
    /// The sanitizer's options, except for those that name its files.
    fn arguments(&self, tool: SanitizerTool) -> Vec<String> {
        let (is_memcheck, limit) = (tool == SanitizerTool::Memcheck, RECORD_LIMIT.to_string());
        let defaults = [
            // Without a gap, a write past one allocation can land in the next one.
            ("--padding", "256", is_memcheck),
            ("--leak-check", "full", is_memcheck && self.finds_leaks),
            // By default compute-sanitizer exits with 0, even if it finds errors.
            ("--error-exitcode", "1", self.is_raw),
            ("--print-limit", &limit, !self.is_raw),
            ("--strip-paths", "no", !self.is_raw),
        ];
        // The sanitizer refuses an option that is given twice.
        let defaults =
            defaults.into_iter().filter(|&(name, _, applies)| applies && !self.has(name));
        let mut arguments = vec!["--tool".into(), tool.to_string()];
        arguments.extend(defaults.flat_map(|(name, value, _)| [name.into(), value.into()]));
        // racecheck drops its results if the program ends before it has waited for its kernels.
        let blocking = "--force-blocking-launches";
        let must_block = tool == SanitizerTool::Racecheck && !self.has(blocking);
        arguments.extend(must_block.then(|| blocking.into()));
        arguments.extend(self.sanitizer_arguments.iter().cloned());
        arguments
    }

    /// Whether the user has given the sanitizer this option.
    pub fn has(&self, option: &str) -> bool {
        self.sanitizer_arguments.iter().any(|it| it.split('=').next() == Some(option))
    }
}

/// `subject` is the program or source file to check. `arguments` are passed to that program.
pub fn workload(
    launch: &Launch,
    tool: SanitizerTool,
    options: &CheckOptions,
    subject: Subject,
    arguments: &[OsString],
) -> Workload {
    let variables =
        ALLOCATORS.into_iter().filter(|(name, _)| !launch.invocation.settings.sets(name));
    let mut workload = Workload {
        subject: Some(subject),
        arguments: arguments.into(),
        variables: variables.map(|(name, value)| (name, value.map(Into::into))).collect(),
        possible_paths: options.sanitizer_arguments.iter().map(Into::into).collect(),
        needs_sanitizer: true,
        has_artifacts: !options.is_raw,
        ..Workload::default()
    };
    let mut tool_arguments: Vec<OsString> =
        options.arguments(tool).into_iter().map(Into::into).collect();
    if !options.is_raw {
        tool_arguments.push("--xml".into());
        if let Some(Ok(launcher)) = Launcher::of(&workload, launch.invocation) {
            let directories = launch.directories();
            launcher.wrap_ranks(
                &mut workload,
                &directories,
                &for_rank(&tool_arguments, &directories),
            );
            return workload;
        }
        let file =
            |extension| launch.directories().artifacts.join("all").with_extension(extension).into();
        tool_arguments.extend(["--save".into(), file("xml"), "--log-file".into(), file("log")]);
    }
    Workload { tool: Some(Tool::Sanitizer), tool_arguments, ..workload }
}

/// The command that gives a rank a sanitizer of its own. One sanitizer could follow all the ranks,
/// but its records do not say which process they are from.
fn for_rank(options: &[OsString], directories: &Directories) -> String {
    // The name has the process's ID too, since a launcher may start a rank again.
    let file = format!(r#"{}/"$rank.$$""#, shell_quoted(&[directories.artifacts.clone().into()]));
    let options = shell_quoted(options);
    format!(r#"exec compute-sanitizer {options} --save {file}.xml --log-file {file}.log "$@""#)
}

/// Says what a run that found nothing has not covered. `tools` are the tools that ran, and `status`
/// is the program's.
pub fn limits(
    settings: &Settings,
    subject: &Subject,
    tools: &[SanitizerTool],
    status: u8,
) -> Vec<String> {
    let mut notes = Vec::new();
    if status != 0 {
        notes.push(format!(
            "the program failed with status {status}; if it crashed, `cudabox why` says where"
        ));
    }
    let others: Vec<_> = SanitizerTool::EACH.iter().filter(|tool| !tools.contains(tool)).collect();
    if !others.is_empty() {
        notes.push(format!("not run: {}; --tool all runs every tool", enumerated(others)));
    }
    let passed = ALLOCATORS.iter().filter(|(name, _)| settings.sets(name));
    notes.extend(passed.map(|(name, _)| {
        format!("you set {name}, which may hide overruns inside that memory pool")
    }));
    notes.push(match subject {
        Subject::Source(_) => "an overrun that stays inside one allocation is not seen".into(),
        Subject::Program(_) => {
            "an overrun that stays inside one allocation is not seen, as in CuPy's memory pool \
            (cupy.cuda.set_allocator(None) turns that pool off)"
                .into()
        }
    });
    notes
}
