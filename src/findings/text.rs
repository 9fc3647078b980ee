//! Renders a report as text, with the user's own frames first and library frames folded.

use std::path::Path;

use super::frame::base_name;
use super::model::Role;
use super::{Finding, Frame, Kind, Report};
use crate::text::{counted, enumerated, shell_quoted};

/// How many of the user's frames a stack shows. The JSON has all of them.
const MAX_FRAMES: usize = 6;
const MAX_RELATED: usize = 4;
const MAX_SOURCE_CHARACTERS: usize = 160;

impl Report {
    /// Paths under `cwd` are shown relative to it.
    pub fn text(&self, cwd: &Path) -> Vec<String> {
        let notes = Vec::from_iter(self.notes.iter().map(|note| format!("note: {note}")));
        let findings = self.findings.iter().map(|finding| finding_lines(finding, cwd));
        let sections = findings.chain((!notes.is_empty()).then_some(notes));
        sections.collect::<Vec<_>>().join(&String::new())
    }
}

fn finding_lines(finding: &Finding, cwd: &Path) -> Vec<String> {
    let mut lines = vec![finding.message.clone()];
    let mut row = |label: &str, cells: Vec<String>| {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        lines.extend(labels.zip(cells).map(|(label, cell)| format!("  {label:15}{cell}")));
    };
    row("kernel", kernel_lines(finding, cwd));
    row("threads", Vec::from_iter(threads(finding)));
    if !matches!(finding.kind, Kind::Hang | Kind::Running) {
        let is_counted = !matches!(finding.kind, Kind::Fault | Kind::Assert | Kind::Trap);
        row(
            "count",
            Vec::from_iter((is_counted && finding.count > 1).then(|| finding.count.to_string())),
        );
        let ranks = Vec::from_iter((!finding.ranks.is_empty()).then(|| enumerated(&finding.ranks)));
        row(if finding.ranks.len() > 1 { "ranks" } else { "rank" }, ranks);
    }
    let label = match finding.kind {
        _ if finding.kernel.is_some() => "launched from",
        Kind::Fault | Kind::Assert | Kind::Trap => "launched from",
        Kind::Leak => "allocated at",
        Kind::Hang | Kind::Running | Kind::HostCrash => "at",
        _ => "called from",
    };
    row(label, stack_lines(&finding.host_frames, cwd));
    for related in finding.related.iter().take(MAX_RELATED) {
        let label = match related.role {
            Role::OtherGpuThreads => "also at",
            Role::OtherAccess => "races with",
            Role::HostThread if finding.host_frames.is_empty() => "host is at",
            Role::HostThread => "another thread",
        };
        row(label, stack_lines(&related.frames, cwd));
    }
    let hidden = finding.related.len().saturating_sub(MAX_RELATED);
    row("", Vec::from_iter((hidden > 0).then(|| format!("--report has {hidden} more"))));

    lines.extend(finding.notes.iter().map(|note| format!("note: {note}")));
    let hints = finding.hints.iter().cloned().chain(build_hints(finding));
    lines.extend(hints.map(|hint| format!("hint: {hint}")));
    lines.extend(finding.dump.iter().map(|dump| {
        format!("hint: to look further: cudabox core {}", shell_quoted(&[dump.into()]))
    }));
    lines
}

fn kernel_lines(finding: &Finding, cwd: &Path) -> Vec<String> {
    let mut frames = finding.device_frames.clone();
    // The kernel's name is already at the start of the line.
    let main = Frame::main_position(&frames);
    if let Some(main) = main.filter(|&main| main + 1 == frames.len() && finding.kernel.is_some()) {
        frames[main].function = None;
    }
    let mut lines = match frames.iter().any(|frame| frame.line.is_some()) {
        true => stack_lines(&frames, cwd),
        false => Vec::new(),
    };
    match (&finding.kernel, lines.first_mut()) {
        (Some(kernel), Some(first)) => *first = format!("{kernel}, at {first}"),
        (Some(kernel), None) => lines.push(kernel.clone()),
        (None, _) => {}
    }
    lines
}

fn threads(finding: &Finding) -> Option<String> {
    let block = finding.block?;
    let is_counted = matches!(finding.kind, Kind::Assert | Kind::Trap) && finding.count > 1;
    Some(match (finding.thread, finding.thread_range) {
        (Some(thread), _) if finding.count == 1 => format!("{thread}, in block {block}"),
        (Some(thread), _) if is_counted => {
            format!("{}; the first is {thread}, in block {block}", finding.count)
        }
        (Some(thread), _) => format!("{thread}, in block {block}, among others"),
        (None, Some([first, last])) => {
            let others = if finding.count > 1 { ", among others" } else { "" };
            format!("one or more of {first} to {last}, in block {block}{others}")
        }
        (None, None) => format!("in block {block}"),
    })
}

/// The main frame, the user's frames that called it, and then what it called.
fn stack_lines(frames: &[Frame], cwd: &Path) -> Vec<String> {
    let Some(main) = Frame::main_position(frames) else { return Vec::new() };
    let (inner, callers) = (&frames[..main], &frames[main + 1..]);
    let mut lines = vec![location(&frames[main], cwd)];
    lines.extend(source(&frames[main]));

    let (own, library): (Vec<_>, Vec<_>) = inner.iter().partition(|frame| frame.is_users());
    let own = own.into_iter().rev().filter(|frame| frame.function.is_some()).take(MAX_FRAMES);
    lines.extend(own.map(|frame| format!("which calls {}", location(frame, cwd))));
    lines.extend(folded(&library));

    let mut callers: Vec<_> = callers.iter().filter(|frame| frame.is_users()).collect();
    // A recursion repeats a frame.
    callers.dedup();
    callers.retain(|&caller| *caller != frames[main]);
    for caller in callers.iter().take(MAX_FRAMES) {
        lines.push(format!("called from {}", location(caller, cwd)));
        lines.extend(source(caller));
    }
    let hidden = callers.len().saturating_sub(MAX_FRAMES);
    lines.extend((hidden > 0).then(|| format!("and from {}", counted(hidden, "more frame"))));
    lines
}

/// Names the library frame that says the most: the innermost public Python function, or else the
/// outermost native one.
fn folded(library: &[&Frame]) -> Option<String> {
    let is_public = |frame: &&&Frame| frame.is_named(|name| !name.starts_with(['_', '<']));
    let python = library.iter().filter(is_public).find_map(|frame| python_name(frame));
    let native = || library.iter().rfind(is_public)?.function.clone();
    Some(match (python.or_else(native), library.len()) {
        (_, 0) => return None,
        (Some(name), 1) => format!("through {name}"),
        (Some(name), count) => {
            format!("through {name}, and {}", counted(count - 1, "more library frame"))
        }
        (None, count) => format!("through {}", counted(count, "library frame")),
    })
}

/// For example, `torch.nn.functional.embedding`.
fn python_name(frame: &Frame) -> Option<String> {
    let path = frame.file.as_ref()?.strip_suffix(".py")?;
    let in_library = || Some(path.rsplit_once("/python3")?.1.split_once('/')?.1);
    let module = path.rsplit_once("-packages/").map(|it| it.1).or_else(in_library)?;
    let module = module.trim_end_matches("/__init__").replace('/', ".");
    Some(format!("{module}.{}", frame.function.as_ref()?))
}

fn location(frame: &Frame, cwd: &Path) -> String {
    let Some((file, line)) = frame.file.as_deref().zip(frame.line) else {
        let function = frame.function.as_deref().unwrap_or("a function with no name");
        let module = frame.module.as_deref().or(frame.file.as_deref());
        let module = module.map(|it| format!(", in {}", base_name(it)));
        return format!("{function}{}", module.unwrap_or_default());
    };
    // The path of a library's source is that of the machine that built the library.
    let file =
        Path::new(if frame.is_users() || frame.source.is_some() { file } else { base_name(file) });
    let function = frame.function.as_ref().map(|name| format!(", in {name}")).unwrap_or_default();
    format!("{}:{line}{function}", file.strip_prefix(cwd).unwrap_or(file).display())
}

fn source(frame: &Frame) -> Option<String> {
    let text = frame.source.as_ref()?.replace('\t', "    ");
    let shown: String = text.chars().take(MAX_SOURCE_CHARACTERS).collect();
    Some(format!("{} | {shown}", frame.line?))
}

/// How to get the lines that the finding lacks, where the user can rebuild the code.
fn build_hints(finding: &Finding) -> impl Iterator<Item = String> {
    let lacks_line =
        |frames| Frame::main(frames).is_some_and(|frame| frame.is_users() && frame.line.is_none());
    let host_threads = finding.related.iter().filter(|it| it.role == Role::HostThread);
    let host_threads = host_threads.filter_map(|it| Frame::main(&it.frames));
    // A kernel is the user's own if the user's native code launched it.
    let launcher = finding.host_frames.iter().chain(host_threads).next();
    let may_be_users = launcher.is_none_or(|frame| frame.is_users() && frame.module.is_some());
    let is_native = Frame::main(&finding.host_frames).is_some_and(|it| it.module.is_some());
    let hints = [
        (
            lacks_line(&finding.device_frames) && may_be_users,
            "for the kernel's line, build with -lineinfo",
        ),
        (lacks_line(&finding.host_frames) && is_native, "for the host's line, build with -g"),
    ];
    hints.into_iter().filter(|&(applies, _)| applies).map(|(_, hint)| hint.into())
}
