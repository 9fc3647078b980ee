//! What cudabox and a box's init say to each other.
//!
//! Descriptors travel with the messages, so the command reads and writes the user's own pipes
//! and files. No runtime ever sees the environment or relays a byte.

mod channel;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use rustix::process::Resource;
use serde::{Deserialize, Serialize};

pub use self::channel::Channel;
use crate::error::Error;
use crate::probe::gpu::Release;
use crate::probe::libraries::Environment;

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// Comes with the session's door, its badge and any lease, for init to hold to its end.
    Keep,
    /// Make a pty. Comes with the user's terminal, if its modes are there to be copied.
    OpenTerminal,
    /// Comes with one descriptor for each of [`Inheritance::descriptors`].
    Start(Box<Job>, Box<Inheritance>),
    /// Send a signal to the command's process group.
    Signal(i32),
    /// From a visitor: end the whole session.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    /// The first thing that a visitor hears.
    Welcome(Box<Welcome>),
    /// Comes with the pty's master.
    Terminal,
    /// The command has been stopped, as by Ctrl-Z.
    Stopped,
    /// The command has died of SIGINT. Its status follows.
    Interrupted,
    /// The command's exit status, or why it could not start. Everything in the box is dead.
    Ended(Result<u8, Error>),
}

/// What runs in a box.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub cwd: OsString,
    pub environment: Environment,
    /// Directories to make first.
    pub directories: Vec<OsString>,
    /// The path of each script that puts a tool on `PATH`, and the tool that it starts.
    pub launchers: Vec<(OsString, OsString)>,
    /// The path of each link to make, and its target.
    pub links: Vec<(OsString, OsString)>,
    /// A command that must succeed first.
    pub compile: Option<Vec<OsString>>,
    pub command: Vec<OsString>,
    /// In an image, where cudabox cannot look: which word of the command init must find and check.
    pub unprobed: Option<usize>,
    /// Paths that would end with the box, for init to move to where files are kept.
    pub salvage: Vec<OsString>,
    /// The words that start cuda-gdb, for `attach`.
    pub debugger: Vec<OsString>,
    pub release: Option<Release>,
}

impl Job {
    /// Its directory and environment, with nothing left to set up or to run.
    pub fn for_visitor(&self) -> Self {
        let (cwd, environment) = (self.cwd.clone(), self.environment.clone());
        Self {
            cwd,
            environment,
            debugger: self.debugger.clone(),
            release: self.release,
            ..Self::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub job: Job,
    pub processes: Vec<ProcessInfo>,
    pub pid_namespace: Option<PathBuf>,
}

/// A process in a box, as the box numbers it.
#[derive(Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub rank: Option<u32>,
    pub uses_gpu: bool,
    pub is_traced: bool,
    pub is_traceable: bool,
}

/// What the command would have inherited had the user's shell started it.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    /// The numbers that the accompanying descriptors are to have.
    pub descriptors: Vec<RawFd>,
    /// The numbers that are to be the box's pty.
    pub on_terminal: Vec<RawFd>,
    pub umask: u32,
    pub ignored_signals: Vec<i32>,
    pub cpus: Vec<usize>,
    /// The soft value of each of [`LIMITS`].
    pub limits: [Option<u64>; LIMITS.len()],
}

/// The resource limits that follow the user into a box, as engines name them.
pub const LIMITS: [(&str, Resource); 8] = [
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];
