//! The messages between cudabox and init (the first process in a box).
//!
//! File descriptors travel with the messages, so the command reads and writes the user's own pipes
//! and files. A runtime never sees the environment, and never relays the command's output.

mod channel;
pub mod inside;
mod job;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::channel::{Channel, Hello};
pub use self::job::{AttachOptions, Inheritance, Job, LIMITS, ProgramCheck, Setup};
use crate::error::{Error, Result};
use crate::probe::descendants::ProcessInfo;
use crate::sys::signals::Scope;

/// The hidden verb that runs init.
pub const INIT_VERB: &str = "box-init";
/// The hidden verb that lets the user enter an image's private directories.
pub const OPEN_VERB: &str = "box-open";

/// Init writes this to standard error as it ends, if the job has written nothing to the image.
pub const IMAGE_UNCHANGED: &str = "the image is unchanged\n";

/// Init writes this to standard error as one line, to have the keeper run [`OPEN_VERB`].
#[derive(serde::Serialize, serde::Deserialize)]
pub struct OpenRequest {
    pub owner: u32,
    pub directory: std::path::PathBuf,
}

/// If a job has this variable, it is the command line of cudabox's own executable, quoted for a shell.
pub const SELF_VARIABLE: &str = "CUDABOX_SELF";

/// Raise this whenever a message changes. `exec` and `attach` may connect to the init of another
/// build.
pub const VERSION: u32 = 4;

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// Comes with the descriptors that init holds until the session ends, in this order: the client
    /// socket, the stop socket and the announcement (the socket that lists the session in `ps`).
    /// With a GPU, the lease and its end notice follow. The end notice is a socket that tells other
    /// launches when the lease is about to end.
    Hold,
    /// Asks for a pty. Comes with the user's terminal, if the pty should copy its modes.
    OpenTerminal,
    /// The next job is a debugger that attaches to the process with this ID. Init must make the
    /// debugger detach before the job ends. Comes with the descriptor from [`FromInit::Details`].
    WillAttachTo(u32),
    /// Asks that the session's jobs may trace the process with this ID.
    AllowTracing(u32),
    /// Comes with one descriptor for each of [`Inheritance::descriptors`].
    Start(Box<Job>, Box<Inheritance>),
    Signal(i32, Scope),
    /// The user's terminal has closed.
    HangUp,
    /// Ends the job as `cudabox stop` does.
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    /// Follows [`Hello`] on a client's connection. Comes with a descriptor that becomes readable
    /// when the session is about to end.
    Details(Box<SessionDetails>),
    /// Whether [`ToInit::AllowTracing`] has succeeded.
    TracingAllowed(bool),
    /// Comes with the pty's master.
    Terminal,
    /// The command has been suspended, for example by Ctrl-Z.
    Suspended,
    /// How the command ended, or why it could not start. No process of the job can run any more.
    Ended(Result<Exit>),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it: 128 + N if signal N ended the command.
    pub status: u8,
    pub died_of_sigint: bool,
    /// The kernel is still tearing down a process, and init will hold the lease until that is done.
    pub is_teardown_pending: bool,
}

impl From<u8> for Exit {
    fn from(status: u8) -> Self {
        Self { status, ..Self::default() }
    }
}

/// What a running session tells `exec` and `attach`.
#[derive(Serialize, Deserialize)]
pub struct SessionDetails {
    /// The session's directory and environment, with no command.
    pub job: Job,
    /// Numbered as they are inside the box.
    pub processes: Vec<ProcessInfo>,
    pub pid_namespace: Option<PathBuf>,
}

impl SessionDetails {
    /// Whether the box's processes have the same IDs inside as they have for the caller.
    pub fn has_our_pids(&self) -> bool {
        self.pid_namespace == crate::probe::process::pid_namespace("self")
    }
}

/// The error for an `exec` or `attach` whose command was ended because the session ended.
pub fn session_ended() -> Error {
    Error::new("the session has ended, which also ended this command")
        .hint("a session lasts only as long as its own command")
}
