//! A command for init (the box's first process) to run, and the state that the command starts with.
//!
//! Paths are `OsString`s, because serde refuses a `PathBuf` that is not UTF-8.

use std::ffi::OsString;
use std::os::fd::RawFd;

use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::probe::gpu::Release;
use crate::sys::signals::SignalSet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub cwd: OsString,
    pub environment: Vec<(OsString, OsString)>,
    pub setup: Setup,
    /// A compiler's command line, which must succeed before `argv` starts.
    pub compile: Option<Vec<OsString>>,
    pub argv: Vec<OsString>,
    pub program_check: Option<ProgramCheck>,
    /// Kill the command if it is still running some seconds after its terminal has closed.
    pub ends_when_terminal_closes: bool,
    pub attach: AttachOptions,
}

impl Job {
    /// A job with the same directory and environment, and nothing to set up or run.
    pub fn without_command(&self) -> Self {
        Self {
            cwd: self.cwd.clone(),
            environment: self.environment.clone(),
            attach: self.attach.clone(),
            ..Self::default()
        }
    }
}

/// What init creates before it starts a job. A devcontainer's start permit stores this too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub directories: Vec<OsString>,
    /// Each file's path and text.
    pub files: Vec<(OsString, String)>,
    /// Like `files`, and executable.
    pub scripts: Vec<(OsString, String)>,
    /// Each symbolic link's path and target.
    pub links: Vec<(OsString, OsString)>,
    /// The path of each script that puts a tool on `PATH`, and the tool that the script starts.
    pub launchers: Vec<(OsString, OsString)>,
}

/// Asks init to find and check a program that cudabox cannot see from outside the box.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProgramCheck {
    /// The program's position in [`Job::argv`].
    pub index: usize,
    pub is_in_image: bool,
}

/// How `attach` starts a debugger for this session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttachOptions {
    /// The command line that starts cuda-gdb.
    pub debugger: Vec<OsString>,
    /// The command line that starts cudabox's own executable in the box.
    pub cudabox: Vec<OsString>,
    pub release: Option<Release>,
    /// The variables that a debugger outside the box needs in place of the job's. Present only if
    /// such a debugger has the same files, network and `TMPDIR` as a debugger inside.
    pub outside_variables: Option<Vec<(OsString, OsString)>>,
}

/// What the command would have inherited if the user's shell had started it directly.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inheritance {
    /// For each descriptor that is sent with this message, its number in the command.
    pub descriptors: Vec<RawFd>,
    /// The descriptor numbers that refer to the box's pty. Any number in neither list is closed.
    pub on_terminal: Vec<RawFd>,
    pub umask: u32,
    pub ignored_signals: SignalSet,
    pub blocked_signals: SignalSet,
    pub cpus: Vec<usize>,
    pub nice: i32,
    /// The soft and the hard value of each of [`LIMITS`]. `None` is unlimited.
    pub limits: [(Option<u64>, Option<u64>); LIMITS.len()],
}

/// Every resource limit.
pub const LIMITS: [Resource; 16] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Locks,
    Resource::Memlock,
    Resource::Msgqueue,
    Resource::Nice,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Rss,
    Resource::Rtprio,
    Resource::Rttime,
    Resource::Sigpending,
    Resource::Stack,
];
