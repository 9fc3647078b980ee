//! The messages of the control channel (the SSH channel for the command line and signals), and how
//! every message between two machines is encoded.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sys::signals::Scope;

/// Each message is a line of JSON after this prefix. Other lines come from login scripts.
const PREFIX: &str = "cudabox> ";

/// Both machines must have the same value. Raise the protocol number when a message changes.
pub const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"), " (protocol 2)");

/// The remote machine's first message. Its keys are fixed, so every release can read it.
#[derive(Serialize, Deserialize)]
pub struct Handshake {
    #[serde(rename = "release")]
    pub version: String,
    /// The path of cudabox on the remote machine.
    #[serde(default, rename = "cudabox")]
    pub executable: PathBuf,
    /// Names the socket through which the session gets the control channel.
    #[serde(default)]
    pub token: String,
    /// The directory that holds synced projects, or `None` if it cannot be created.
    #[serde(default, rename = "copies")]
    pub sync_directory: Option<PathBuf>,
}

/// The local machine's first message: the command to run.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// cudabox's whole command line, starting with `cudabox` itself.
    pub argv: Vec<OsString>,
    pub cwd: OsString,
    /// Whether `cwd` is in a copy that `--sync` made.
    pub is_synced: bool,
    /// The variables that `--env NAME` forwards.
    pub variables: Vec<(OsString, OsString)>,
}

/// Each later message from the local machine: a signal that the local cudabox received.
#[derive(Serialize, Deserialize)]
pub struct ForwardedSignal {
    pub number: i32,
    /// Whether it was sent to cudabox alone, or to its process group.
    pub scope: Scope,
}

/// Each later message from the remote machine.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionState {
    Running,
    Ended,
}

pub fn write_message(mut output: impl Write, message: &impl Serialize) -> io::Result<()> {
    // The first newline ends any unfinished line that a login script has printed.
    output.write_all(format!("\n{PREFIX}{}\n", serde_json::to_string(message)?).as_bytes())?;
    output.flush()
}

/// Returns `None` if the channel is closed, or if the next message is not a valid `T`.
pub fn read_message<T: DeserializeOwned>(input: &mut impl BufRead) -> Option<T> {
    let mut lines = input.split(b'\n').map_while(Result::ok);
    let line = lines.find(|line| line.starts_with(PREFIX.as_bytes()))?;
    serde_json::from_slice(&line[PREFIX.len()..]).ok()
}
