//! Turns one record of compute-sanitizer's into a finding.

use super::xml::Element;
use crate::findings::host_stack::{callers_of_launch, kernel_in_launch, why_no_launching_line};
use crate::findings::model::{ASSERTION_FAILED, Role, TRAPPED};
use crate::findings::names::unqualified;
use crate::findings::{Finding, Frame, Index, Kind, interleave};

/// The errors that every CUDA call returns once a kernel has failed.
const KERNEL_FAILURES: [u32; 9] = [700, 710, 714, 715, 716, 717, 718, 719, 999];

pub enum Record {
    Bug(Finding),
    /// A CUDA call that returned an error.
    FailedCall {
        finding: Finding,
        code: Option<u32>,
        is_users: bool,
        repeats_last_error: bool,
    },
    /// The sanitizer's message about its own work.
    Message {
        text: String,
        is_error: bool,
    },
}

pub fn is_kernel_failure(code: Option<u32>) -> bool {
    code.is_some_and(|code| KERNEL_FAILURES.contains(&code))
}

pub fn read(record: &Element) -> Record {
    let (kind, what) = (record.text("kind").unwrap_or_default(), record.child("what"));
    let text = what.and_then(|what| what.text("text")).unwrap_or(kind);
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_error = record.text("level").is_none_or(|level| level != "Warning" && level != "Info");
    let kind = match kind.to_ascii_lowercase().as_str() {
        "api" if is_error => Kind::Api,
        "api" | "sanitizer" | "internal" => return Record::Message { text, is_error },
        "analysis" | "hazard" => Kind::Race,
        "initcheck" => Kind::Uninitialized,
        "synccheck" => Kind::Barrier,
        "precise" => Kind::Memory,
        "imprecise" => return Record::Bug(exception(record)),
        other if other.contains("leak") => Kind::Leak,
        _ => Kind::Other,
    };
    let text = if text == "Race condition" { "race on shared memory".into() } else { text };
    let mut finding = Finding::new(kind, text);
    add_device_side(&mut finding, record);
    add_host_side(&mut finding, &host_frames(record));
    if kind != Kind::Api {
        return Record::Bug(finding);
    }
    let is_in_cuda = |frame: &&Frame| {
        let module = frame.module.as_deref().unwrap_or_default();
        ["/libcuda.", "/libcudart", "/libsanitizer"].iter().any(|name| module.contains(name))
            || frame.function.is_none()
            || (frame.is_named(|it| it.contains("cuda"))
                && !frame.is_users()
                && frame.line.is_none()
                && !module.contains(".so"))
    };
    let is_users =
        finding.host_frames.iter().find(|it| !is_in_cuda(it)).is_none_or(Frame::is_users);
    let function = what.and_then(|what| what.text("api")).unwrap_or_default();
    let repeats_last_error = function.ends_with("LastError");
    Record::FailedCall {
        finding,
        code: what.and_then(|it| it.number("result")),
        is_users,
        repeats_last_error,
    }
}

/// An exception that the hardware has raised. The sanitizer sees only where the warp stopped, which
/// is some instructions later, or inside the driver's `__assertfail`.
fn exception(record: &Element) -> Finding {
    let name = record.child("what").and_then(|what| what.text("exception")).unwrap_or("unknown");
    let mut finding = match name {
        "Warp assert" => Finding::new(Kind::Assert, ASSERTION_FAILED),
        "Trace/breakpoint trap" => Finding::new(Kind::Trap, TRAPPED),
        name => Finding::new(Kind::Fault, format!("exception on the GPU: {name}")),
    };
    add_device_side(&mut finding, record);
    finding.device_frames.clear();
    let host_frames = host_frames(record);
    let kernel = finding.kernel.take().filter(|name| !name.starts_with("__assert"));
    finding.kernel = kernel.or_else(|| kernel_in_launch(&host_frames).map(Into::into));
    add_host_side(&mut finding, &host_frames);
    finding.hints.push("for the line on the GPU, use `cudabox why`".into());
    finding
}

fn add_host_side(finding: &mut Finding, frames: &[Frame]) {
    finding.host_frames = callers_of_launch(frames).unwrap_or(frames).into();
    if finding.kernel.is_some() {
        finding.notes.extend(why_no_launching_line(&finding.host_frames));
    }
}

fn add_device_side(finding: &mut Finding, record: &Element) {
    // A race has a place for each access, inside `what`.
    let accesses = record.child("what").into_iter().flat_map(|what| &what.children);
    let mut places = [record].into_iter().chain(accesses).filter_map(|it| it.child("where"));
    finding.device_frames.extend(places.next().map(frame));
    finding.device_frames.extend(frames(record.child("deviceStack")).map(frame));
    places.for_each(|place| finding.relate(Role::OtherAccess, vec![frame(place)]));

    let outermost = finding.device_frames.last().and_then(|frame| frame.function.as_deref());
    finding.kernel = outermost.map(|name| unqualified(name).into());
    let index = |name| {
        let element = record.child("who")?.child(name)?;
        Some(Index([element.number("x")?, element.number("y")?, element.number("z")?]))
    };
    (finding.block, finding.thread) = (index("blockIdx"), index("threadIdx"));
}

fn host_frames(record: &Element) -> Vec<Frame> {
    let (mut native, mut python) = (Vec::new(), Vec::new());
    for element in frames(record.child("hostStack")) {
        match (element.text("module"), element.text("func").zip(element.text("path"))) {
            (None, Some((function, file))) => {
                python.push(Frame::python(function, file, element.number("line")));
            }
            (module, _) => native.push(Frame { module: module.map(Into::into), ..frame(element) }),
        }
    }
    interleave(native, python)
}

fn frames(stack: Option<&Element>) -> impl Iterator<Item = &Element> {
    stack.into_iter().flat_map(|stack| &stack.children).filter(|child| child.name == "frame")
}

fn frame(element: &Element) -> Frame {
    Frame::native(element.text("func"), element.text("path"), element.number("line"))
}
