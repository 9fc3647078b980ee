//! Follows what cuda-gdb is doing on its terminal, and types commands there. It does no I/O.

use std::mem;

use memchr::memmem;

use super::events::{Event, Piece, Splitter};
use super::state::{Activity, State};

/// `console.py` defines this command. `server` keeps it out of the history, and answers questions.
const SEND: &str = "server cudabox-send";
/// Ctrl-E and Ctrl-U, which erase what a user has left on the line.
const ERASE_LINE: &str = "\x05\x15";
const CTRL_C: u8 = 0x03;
/// No more output than this is held back while waiting for the echo of [`SEND`].
const MAX_ECHO: usize = 4096;

enum Phase {
    Prompt,
    /// [`SEND`] has been typed, and has not asked for this command yet.
    Typed {
        command: String,
        echo: Vec<u8>,
    },
    Busy,
}

pub enum Update {
    /// Output of a command, or of a running program.
    Output(Vec<u8>),
    /// The prompt, the echo of what is typed, and whatever other processes print meanwhile.
    AtPrompt(Vec<u8>),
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
    /// A user has typed since the last prompt.
    has_typed_text: bool,
    /// A second Ctrl-C for one stop would cancel the next command.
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
        self.has_typed_text = true;
        if keys.iter().any(|key| b"\r\n".contains(key)) {
            self.phase = Phase::Busy;
        }
    }

    /// Call this only at the prompt.
    pub fn execute(&mut self, command: String) {
        let erase = if mem::take(&mut self.has_typed_text) { ERASE_LINE } else { "" };
        self.input.extend(format!("{erase}{SEND}\r").bytes());
        self.phase = Phase::Typed { command, echo: Vec::new() };
    }

    /// Drops a command that cuda-gdb has not asked for yet.
    pub fn cancel(&mut self) {
        if let Phase::Typed { .. } = self.phase {
            self.phase = Phase::Busy;
        }
    }

    /// Stops the program, or the command that cuda-gdb is busy with.
    pub fn interrupt(&mut self) {
        match self.phase {
            _ if self.has_interrupted => return,
            Phase::Busy => self.input.push(CTRL_C),
            Phase::Prompt if self.is_running() => self.execute("interrupt".into()),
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
        let is_running = self.is_running();
        match &mut self.phase {
            Phase::Typed { echo, .. } => {
                echo.extend(bytes);
                (echo.len() > MAX_ECHO).then(|| Update::AtPrompt(mem::take(echo)))
            }
            Phase::Prompt if !is_running => Some(Update::AtPrompt(bytes)),
            _ => Some(Update::Output(bytes)),
        }
    }

    fn on_event(&mut self, event: Event) -> Option<Update> {
        match event {
            Event::WantsCommand => {
                let (command, echo) = match mem::replace(&mut self.phase, Phase::Busy) {
                    Phase::Typed { command, echo } => (command, echo),
                    _ => Default::default(),
                };
                self.input.extend(format!("{}\n", serde_json::json!(command)).bytes());
                Some(Update::AtPrompt(with_command(echo, &command)))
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
                self.state = (*report).into();
                self.has_interrupted &= self.is_running();
                if let Phase::Busy = self.phase {
                    self.phase = Phase::Prompt;
                }
                Some(Update::Prompt)
            }
        }
    }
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
