//! Follows what cuda-gdb is doing on its terminal, and types commands there. It does no I/O.

use std::mem;

use memchr::memmem;

use super::events::{Event, Piece, Splitter};
use super::state::{Activity, State};

/// `console.py` defines this command. `server` keeps it out of the history, and answers questions.
const SEND: &str = "server cudabox-send";
/// The line editor writes this with each prompt.
const PASTE_MODE: &str = "\x1b[?2004h";
/// No more output than this is held back while waiting for the echo of [`SEND`].
const MAX_ECHO: usize = 4096;

enum Phase {
    Prompt,
    /// [`SEND`] has been typed, and has not asked for this command yet.
    Typed {
        command: String,
        echo: Vec<u8>,
    },
    /// SIGINT has been sent, to erase what a user has left on the line.
    Erasing,
    Busy,
}

pub enum Update {
    /// `shown` is what a terminal gets. `output` is that without the prompt and the echo.
    Text {
        shown: Vec<u8>,
        output: Vec<u8>,
    },
    Running,
    Prompt,
}

pub struct Console {
    splitter: Splitter,
    phase: Phase,
    pub state: State,
    /// Whether the latest command of [`Self::execute`] has failed.
    pub has_failed: bool,
    /// The keys that must be written to the terminal.
    pub input: Vec<u8>,
    /// SIGINT must be sent. Typing Ctrl-C would not do, if the program has made the terminal raw.
    pub wants_sigint: bool,
    prompt: String,
    /// What has not arrived yet of [`PASTE_MODE`] and of the latest prompt.
    awaited: [Vec<u8>; 2],
    /// A user has left an unfinished line.
    has_typed_text: bool,
    /// A second SIGINT for one stop would cancel the next command.
    pub has_interrupted: bool,
}

impl Console {
    pub fn new(token: &str) -> Self {
        Self {
            splitter: Splitter::new(token),
            phase: Phase::Busy,
            state: State::default(),
            has_failed: false,
            input: Vec::new(),
            wants_sigint: false,
            prompt: String::new(),
            awaited: Default::default(),
            has_typed_text: false,
            has_interrupted: false,
        }
    }

    pub fn is_at_prompt(&self) -> bool {
        matches!(self.phase, Phase::Prompt)
    }

    pub fn is_running(&self) -> bool {
        self.state.activity == Activity::Running
    }

    /// A user's keys must wait while a command is being passed to cuda-gdb.
    pub fn takes_keys(&self) -> bool {
        self.input.is_empty() && !matches!(self.phase, Phase::Typed { .. })
    }

    pub fn type_keys(&mut self, keys: &[u8]) {
        self.input.extend(keys);
        self.has_typed_text =
            keys.last().map_or(self.has_typed_text, |key| !b"\r\n\x03".contains(key));
        if keys.iter().any(|key| b"\r\n".contains(key)) {
            self.phase = Phase::Busy;
        }
    }

    /// Makes the line empty. Returns false if that takes until the next prompt.
    pub fn clear_line(&mut self) -> bool {
        if mem::take(&mut self.has_typed_text) {
            (self.phase, self.wants_sigint) = (Phase::Erasing, true);
        }
        self.is_at_prompt()
    }

    /// Call this only at the prompt, with an empty line.
    pub fn execute(&mut self, command: String) {
        self.input.extend(format!("{SEND}\r").bytes());
        self.phase = Phase::Typed { command, echo: Vec::new() };
    }

    /// Drops a command that cuda-gdb has not asked for yet. Returns whether there was one.
    pub fn cancel(&mut self) -> bool {
        let is_pending = matches!(self.phase, Phase::Typed { .. });
        if is_pending {
            self.phase = Phase::Busy;
        }
        is_pending
    }

    /// Stops the program, or the command that cuda-gdb is busy with.
    pub fn interrupt(&mut self) {
        match self.phase {
            _ if self.has_interrupted => return,
            Phase::Busy => self.wants_sigint = true,
            Phase::Prompt if self.is_running() => match self.clear_line() {
                true => self.execute("interrupt".into()),
                false => return,
            },
            _ => return,
        }
        self.has_interrupted = true;
    }

    pub fn read(&mut self, chunk: &[u8]) -> Vec<Update> {
        let pieces = self.splitter.split(chunk).into_iter();
        let update = |piece| match piece {
            Piece::Output(bytes) => self.on_output(bytes),
            Piece::Event(event) => self.on_event(event),
        };
        pieces.filter_map(update).collect()
    }

    fn on_output(&mut self, bytes: Vec<u8>) -> Option<Update> {
        let output = match &mut self.phase {
            Phase::Typed { echo, .. } => {
                echo.extend(bytes);
                return (echo.len() > MAX_ECHO).then(|| echoed(mem::take(echo)));
            }
            Phase::Erasing => Vec::new(),
            // Other processes, such as the program's children, can print at any time.
            Phase::Prompt => {
                let rest = self.awaited.iter_mut().fold(bytes.clone(), without_awaited);
                without(without(rest, PASTE_MODE), &self.prompt)
            }
            Phase::Busy => bytes.clone(),
        };
        Some(Update::Text { shown: bytes, output })
    }

    fn on_event(&mut self, event: Event) -> Option<Update> {
        match event {
            Event::WantsCommand => {
                let (command, echo) = match mem::replace(&mut self.phase, Phase::Busy) {
                    Phase::Typed { command, echo } => (command, echo),
                    _ => Default::default(),
                };
                self.input.extend(format!("{}\n", serde_json::json!(command)).bytes());
                Some(echoed(with_command(echo, &command)))
            }
            Event::Running => {
                self.state = State::running();
                if self.is_at_prompt() {
                    self.phase = Phase::Busy;
                }
                Some(Update::Running)
            }
            Event::Prompt(report) => {
                self.has_failed = report.has_failed;
                self.prompt = report.prompt.replace('\n', "\r\n");
                self.awaited = [PASTE_MODE.into(), self.prompt.clone().into()];
                self.state = (*report).into();
                self.has_interrupted &= self.is_running();
                if let Phase::Busy | Phase::Erasing = self.phase {
                    self.phase = Phase::Prompt;
                }
                Some(Update::Prompt)
            }
        }
    }
}

fn echoed(shown: Vec<u8>) -> Update {
    Update::Text { shown, output: Vec::new() }
}

/// Removes the first occurrence of a text.
fn without(mut bytes: Vec<u8>, text: &str) -> Vec<u8> {
    memmem::find(&bytes, text.as_bytes()).map(|at| bytes.drain(at..at + text.len()));
    bytes
}

/// Removes a text that may arrive in parts, and leaves in `awaited` what is still to come.
fn without_awaited(mut bytes: Vec<u8>, awaited: &mut Vec<u8>) -> Vec<u8> {
    let whole = memmem::find(&bytes, awaited).map(|at| at..at + awaited.len());
    let start = (1..awaited.len()).rev().find(|&count| bytes.ends_with(&awaited[..count]));
    let found = whole.unwrap_or(bytes.len() - start.unwrap_or(0)..bytes.len());
    awaited.drain(..found.len());
    bytes.drain(found);
    bytes
}

/// Makes the echo of [`SEND`] look as if the command itself had been typed.
fn with_command(mut echo: Vec<u8>, command: &str) -> Vec<u8> {
    let last = memmem::rfind(&echo, SEND.as_bytes()).map_or(0..0, |at| at..at + SEND.len());
    // The kernel echoes the line too, if it arrives before the line editor is ready.
    let early = format!("{SEND}\r\n");
    let early = memmem::find(&echo[..last.start], early.as_bytes()).map(|at| at..at + early.len());
    echo.splice(last, command.replace('\n', "\r\n").bytes());
    echo.drain(early.unwrap_or_default());
    echo
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_that_arrives_in_parts_is_not_output() {
        let event = r#"{"Prompt":{"has_failed":false,"is_running":false,"has_run":false,"prompt":"(cuda-gdb) "}}"#;
        let stream = format!("one\r\n\x1b]T;{event}\x07{PASTE_MODE}(cuda-gdb) two (2)\r\n");
        for size in 1..stream.len() {
            let mut console = Console::new("T");
            let updates = stream.as_bytes().chunks(size).flat_map(|chunk| console.read(chunk));
            let output = updates.flat_map(|update| match update {
                Update::Text { output, .. } => output,
                _ => Vec::new(),
            });
            assert_eq!(output.collect::<Vec<_>>(), b"one\r\ntwo (2)\r\n", "in parts of {size}");
        }
    }
}
