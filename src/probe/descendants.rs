//! Lists the processes of a session.

use std::fs;
use std::path::Path;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::process::{
    Stat, children, environment, forbids_tracing, id, is_traceable, is_traced, name, status,
    threads,
};
use super::slurm::RANKS;
use super::user;
use super::yama::Yama;
use crate::error::{Error, Result};
use crate::sys::fs::entries;

/// A process of a session, as `attach` and `stacks` need to know it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub rank: Option<u32>,
    pub uses_gpu: bool,
    /// It has called the driver and has made no context, like a launcher that counts the GPUs.
    pub lacks_context: bool,
    /// It was forked and has not executed a program since, like a data loader's worker.
    pub is_fork: bool,
    pub is_traced: bool,
    pub is_traceable: bool,
    /// No setting of Yama would make it traceable.
    pub forbids_tracing: bool,
}

impl ProcessInfo {
    pub fn of(process: Pid) -> Option<Self> {
        let (pid, stat) = (process.as_raw_pid().unsigned_abs(), Stat::of(process)?);
        let uses_gpu = uses_gpu(&process);
        Some(Self {
            pid,
            parent: stat.parent.map_or(0, |parent| parent.as_raw_pid().unsigned_abs()),
            name: name(pid, None)?,
            rank: rank(pid),
            uses_gpu,
            lacks_context: uses_gpu && lacks_context(process),
            is_fork: stat.is_fork,
            is_traced: is_traced(process),
            is_traceable: is_traceable(pid),
            forbids_tracing: forbids_tracing(process),
        })
    }

    /// For a process ID that the user has typed.
    pub fn find(pid: u32) -> Result<Self> {
        let owner = id(pid).and_then(|it| status(it, "Uid"));
        let owner = owner.and_then(|ids| ids.split_whitespace().next()?.parse::<u32>().ok());
        if owner.is_some_and(|it| it != user::uid()) && user::uid() != 0 {
            return Err(Error::new(format!("process {pid} is another user's"))
                .hint("`ps -u $USER` lists your own"));
        }
        id(pid).and_then(Self::of).ok_or_else(|| {
            Error::new(format!("there is no process {pid}")).hint("`cudabox ps` lists the sessions")
        })
    }

    pub fn id(&self) -> Option<Pid> {
        id(self.pid)
    }

    /// Why a debugger may not attach. Call this only for a process that is not being traced.
    pub fn why_untraceable(&self) -> Error {
        let yama = Yama::probe().restriction().filter(|_| !self.forbids_tracing);
        yama.unwrap_or_else(|| {
            Error::new("it has ended, is another user's, or does not allow debuggers to attach")
        })
    }

    /// `all` must have the processes between the two.
    pub fn descends_from(&self, ancestor: u32, all: &[Self]) -> bool {
        let parent_of = |&pid: &u32| all.iter().find(|it| it.pid == pid).map(|it| it.parent);
        // `take` ends the walk if the parents form a cycle, which reused process IDs could cause.
        let mut ancestors = std::iter::successors(Some(self.parent), parent_of).take(all.len());
        ancestors.any(|pid| pid == ancestor)
    }
}

/// The living descendants of `root`, except copies of the calling process.
pub fn list_descendants(root: Pid) -> Vec<ProcessInfo> {
    let own_arguments = fs::read("/proc/self/cmdline").ok();
    let describe = |process: Pid| {
        // A dead thread has no arguments.
        let arguments_of = |thread| fs::read(format!("/proc/{thread}/cmdline")).ok();
        let mut arguments = threads(process).into_iter().filter_map(arguments_of);
        arguments.find(|it| !it.is_empty()).filter(|it| Some(it) != own_arguments.as_ref())?;
        ProcessInfo::of(process)
    };
    let (mut found, mut unvisited) = (Vec::new(), children(root));
    while let Some(process) = unvisited.pop() {
        unvisited.extend(children(process));
        found.extend(describe(process));
    }
    found.sort_by_key(|process| process.pid);
    found
}

fn rank(pid: u32) -> Option<u32> {
    let environment = environment(pid);
    RANKS.iter().find_map(|(wanted, _)| {
        environment.iter().find(|(name, _)| name == wanted)?.1.to_str()?.parse().ok()
    })
}

/// The driver names its first thread `cuda` and a number.
fn lacks_context(process: Pid) -> bool {
    let is_first = |thread| thread_name(thread).is_some_and(|it| it.starts_with("cuda0"));
    threads(process).into_iter().any(is_first) && context_threads(process).is_empty()
}

pub fn context_threads(process: Pid) -> Vec<Pid> {
    threads(process).into_iter().filter(|&it| is_context_thread(it)).collect()
}

/// Whether this is the thread that the driver has started for a context.
pub fn is_context_thread(thread: Pid) -> bool {
    thread_name(thread).is_some_and(|name| name == "cuda-EvtHandlr")
}

fn thread_name(thread: Pid) -> Option<String> {
    name(thread.as_raw_pid().unsigned_abs(), None)
}

/// Looks for the two nodes that only CUDA opens. An open `/dev/nvidiaN` is not enough, because a
/// program such as torchrun may open that node only to count the GPUs.
pub fn uses_gpu(pid: &Pid) -> bool {
    let mut open = entries(format!("/proc/{pid}/fd")).into_iter().flat_map(fs::read_link);
    open.any(|file| file == Path::new("/dev/nvidia-uvm") || file == Path::new("/dev/dxg"))
}
