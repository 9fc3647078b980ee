//! The messages between a detached session's server and its clients.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Excerpt, State};

/// The server sends this first, in a `Hello`. Raise it whenever a message changes.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The server answers with one [`Reply`].
    Send(Commands),
    /// Comes with a socket for the terminal's keys and output. The client then sends a [`Size`] at
    /// each change, and the server sends one [`Release`].
    Resume(Size),
}

#[derive(Serialize, Deserialize)]
pub struct Commands {
    pub commands: Vec<String>,
    pub timeout: Duration,
    /// Stop the program first.
    pub interrupts: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub ending: Ending,
    /// How many of the commands were never started.
    pub skipped: usize,
    pub state: State,
    pub output: Excerpt,
}

/// Why a `send` returns.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Done,
    Failed,
    TimedOut,
    /// The session has ended with this status.
    SessionEnded(u8),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// Why the server gives a terminal back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Release {
    Detached,
    /// Another terminal has resumed the session.
    Replaced,
    SessionEnded(u8),
}
