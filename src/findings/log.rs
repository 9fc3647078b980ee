//! What the monitor has seen of a job's processes. It is kept as JSON beside the job's dumps.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::frame::C_LIBRARY;
use super::{Assertion, Frame};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    /// Each launch waited for its kernel to end.
    pub has_blocking_launches: bool,
    /// Why the monitor could not trace the job, if it could not.
    pub trace_error: Option<String>,
    /// Present if the monitor ended the job.
    pub stop: Option<Stop>,
    /// The program did not exit in time after the monitor had asked it to.
    pub was_killed: bool,
    /// The name and the ID of the first process that SIGKILL has ended, unless the monitor sent it.
    pub first_sigkill: Option<(String, u32)>,
    /// Only the processes about which there is something to say.
    pub processes: Vec<ProcessRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Timeout,
    Interrupt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessRecord {
    pub pid: u32,
    pub name: String,
    pub rank: Option<u32>,
    /// When the first sign of a failure appeared.
    pub failed_at: Option<SystemTime>,
    pub assertions: Vec<Assertion>,
    /// The driver's message that it will write no dump.
    pub dumps_off: Option<String>,
    pub crash: Option<Crash>,
    /// The process was still running when the monitor ended the job.
    pub was_stopped: bool,
    /// No dump was asked of it then, so that it could handle the signal that ended the job.
    pub was_spared_dump: bool,
    /// A signal such as that of Ctrl-Z has stopped it.
    pub is_suspended: bool,
    /// It was seen at different lines within a moment, so it is not stuck.
    pub is_moving: bool,
    /// The stacks at the time of the failure or of the stop.
    pub threads: Vec<ThreadStack>,
}

/// A signal that reports a bug: SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP or SIGABRT.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Crash {
    pub signal: i32,
    pub thread: u32,
    /// The address that could not be accessed, if the hardware gave one.
    pub address: Option<u64>,
    /// The ID of the other process that sent the signal, if one did.
    pub sender: Option<u32>,
    /// False while the program's handler may still recover.
    pub is_fatal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadStack {
    pub id: u32,
    /// It was using a processor, and not sleeping.
    pub is_running: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

impl ThreadStack {
    /// Deeper native calls are left out. A runaway recursion has many thousands.
    pub const MAX_CALLS: usize = 512;

    /// It has called the GPU's driver, or is one of the driver's own threads.
    pub(super) fn is_in_driver(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_in("libcuda."))
    }

    /// Such a thread's outermost frames are the C library's, and then the driver's.
    pub(super) fn is_started_by_driver(&self) -> bool {
        let is_in_libc =
            |it: &&Frame| C_LIBRARY.iter().chain(&["libpthread"]).any(|name| it.is_in(name));
        self.frames.iter().rfind(|it| !is_in_libc(it)).is_some_and(|it| it.is_in("libcuda."))
    }
}

impl ProcessRecord {
    /// The driver starts one thread when a process first calls it, and another for a context. A
    /// launcher such as torchrun calls it only to count the GPUs.
    pub fn has_gpu_context(&self) -> bool {
        self.threads.iter().filter(|thread| thread.is_started_by_driver()).count() >= 2
    }

    pub fn runs_python(&self) -> bool {
        self.threads
            .iter()
            .flat_map(|it| &it.frames)
            .any(|it| it.module.is_none() && it.file.is_some())
    }

    /// Whether one of the program's own threads is inside a call to the driver.
    pub fn waits_for_gpu(&self) -> bool {
        self.threads.iter().any(|thread| thread.is_in_driver() && !thread.is_started_by_driver())
    }

    /// Whether a later record of the same process shows it at the same lines.
    pub fn is_at_same_place(&self, later: &Self) -> bool {
        let lines = |thread: &ThreadStack| {
            let frames = thread.frames.iter().filter(|it| it.is_users() || it.module.is_none());
            frames.cloned().collect::<Vec<_>>()
        };
        let mut threads = self.users_threads().chain(self.threads.first());
        threads.all(|thread| later.thread(thread.id).map(lines) == Some(lines(thread)))
    }

    pub(super) fn thread(&self, id: u32) -> Option<&ThreadStack> {
        self.threads.iter().find(|thread| thread.id == id)
    }

    /// The threads that are in the user's code, or in something that it called.
    pub(super) fn users_threads(&self) -> impl Iterator<Item = &ThreadStack> {
        self.threads.iter().filter(|thread| has_users_code(&thread.frames))
    }
}

/// An unnamed frame does not count: the threads of statically linked libraries have those.
pub(super) fn has_users_code(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| frame.is_users() && frame.function.is_some())
}
