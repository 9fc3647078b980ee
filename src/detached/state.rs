//! Where the program of a detached session is. These types are the JSON of `send --json`.

use serde::{Deserialize, Serialize};

/// What `console.py` reports at each prompt.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PromptReport {
    /// Whether the latest command from `send` has failed.
    pub has_failed: bool,
    pub prompt: String,
    is_running: bool,
    has_run: bool,
    breakpoint: Option<u32>,
    signal: Option<String>,
    exit_code: Option<i32>,
    frame: Option<SourceFrame>,
    /// The output of `cuda kernel block thread`.
    focus: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    #[serde(rename = "state")]
    pub activity: Activity,
    pub reason: Option<Reason>,
    pub breakpoint: Option<u32>,
    pub signal: Option<String>,
    pub exit_code: Option<i32>,
    /// Absent in host code.
    pub focus: Option<Focus>,
    /// The selected frame.
    pub frame: Option<SourceFrame>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Stopped,
    Running,
    /// There is no process.
    #[default]
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NotStarted,
    /// A breakpoint, a watchpoint or a catchpoint.
    Breakpoint,
    /// A signal or a CUDA exception.
    Signal,
    /// A command such as `next` has done its work, or the debugger has attached.
    Command,
    Exit,
    /// The debugger has killed the program, or has detached from it.
    KilledOrDetached,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Focus {
    kernel: u32,
    block: [u32; 3],
    thread: [u32; 3],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFrame {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    /// The text of that line.
    source: Option<String>,
}

impl State {
    pub fn running() -> Self {
        Self { activity: Activity::Running, ..Self::default() }
    }
}

impl From<PromptReport> for State {
    fn from(report: PromptReport) -> Self {
        let PromptReport { has_run, breakpoint, signal, exit_code, frame, .. } = report;
        if report.is_running {
            return Self::running();
        }
        if frame.is_none() {
            let reason = match exit_code {
                Some(_) => Reason::Exit,
                None if signal.is_some() => Reason::Signal,
                None if has_run => Reason::KilledOrDetached,
                None => Reason::NotStarted,
            };
            return Self { reason: Some(reason), signal, exit_code, ..Self::default() };
        }
        let reason = (breakpoint.map(|_| Reason::Breakpoint))
            .or(signal.as_ref().map(|_| Reason::Signal))
            .or(has_run.then_some(Reason::Command));
        let (activity, focus) = (Activity::Stopped, Focus::parse(&report.focus));
        Self { activity, reason, breakpoint, signal, exit_code: None, focus, frame }
    }
}

impl Focus {
    /// Reads `kernel 0, block (37,0,0), thread (5,0,0)`.
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.strip_prefix("kernel ")?.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
        let [kernel, a, b, c, x, y, z] = numbers[..] else { return None };
        Some(Self { kernel, block: [a, b, c], thread: [x, y, z] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernels_focus_is_read() {
        let expected = Focus { kernel: 2, block: [37, 0, 0], thread: [5, 1, 0] };
        assert_eq!(Focus::parse("kernel 2, block (37,0,0), thread (5,1,0)\n"), Some(expected));
        assert_eq!(Focus::parse("Focus not set on any active CUDA kernel.\n"), None);
    }
}
