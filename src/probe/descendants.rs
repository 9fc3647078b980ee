//! Lists the processes of a session.

use std::fs;
use std::path::Path;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::process::{Stat, children, is_traceable, is_traced, name};
use super::slurm::RANKS;
use crate::sys::fs::entries;

/// A process of a session, as `attach` needs to know it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub rank: Option<u32>,
    pub uses_gpu: bool,
    /// It was forked and has not executed a program since, like a data loader's worker.
    pub is_fork: bool,
    pub is_traced: bool,
    pub is_traceable: bool,
}

/// The living descendants of `root`, except copies of the calling process.
pub fn list_descendants(root: Pid) -> Vec<ProcessInfo> {
    let own_arguments = fs::read("/proc/self/cmdline").ok();
    let describe = |process: Pid| {
        let pid = process.as_raw_pid().unsigned_abs();
        // A dead process has no arguments.
        let arguments = fs::read(format!("/proc/{pid}/cmdline")).ok();
        arguments.filter(|it| !it.is_empty() && Some(it) != own_arguments.as_ref())?;
        let stat = Stat::of(process)?;
        Some(ProcessInfo {
            pid,
            parent: stat.parent?.as_raw_pid().unsigned_abs(),
            name: name(pid, None)?,
            rank: rank(pid),
            uses_gpu: uses_gpu(pid),
            is_fork: stat.is_fork,
            is_traced: is_traced(process),
            is_traceable: is_traceable(pid),
        })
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
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    RANKS.iter().find_map(|(name, _)| {
        let mut entries = environment.split('\0');
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    })
}

/// Looks for the two nodes that only CUDA opens. An open `/dev/nvidiaN` is not enough, because a
/// program such as torchrun may open that node only to count the GPUs.
fn uses_gpu(pid: u32) -> bool {
    let mut open = entries(format!("/proc/{pid}/fd")).into_iter().flat_map(fs::read_link);
    open.any(|file| file == Path::new("/dev/nvidia-uvm") || file == Path::new("/dev/dxg"))
}
