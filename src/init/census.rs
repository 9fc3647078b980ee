//! The processes in the box, for `attach` to choose among.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

use rustix::process::Pid;

use crate::probe::process;
use crate::probe::slurm::RANKS;
use crate::protocol::ProcessInfo;
use crate::sys::fs::entries;

/// The living descendants of init, less its own copies of itself.
pub fn take(init: Pid) -> Vec<ProcessInfo> {
    let number = |pid: Pid, field| process::status(pid, field)?.parse::<u32>().ok();
    let parents: BTreeMap<u32, u32> = process::all()
        .filter_map(|pid| Some((pid.as_raw_pid().unsigned_abs(), number(pid, "PPid")?)))
        .collect();
    let init = init.as_raw_pid().unsigned_abs();
    let descends = |pid| {
        std::iter::successors(parents.get(pid), |it| parents.get(it))
            .take(1000)
            .any(|&it| it == init)
    };
    let own_words = fs::read("/proc/self/cmdline").ok();

    let inmate = |(&pid, &parent): (&u32, &u32)| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).ok();
        // A dead process has no words.
        words.filter(|words| !words.is_empty() && Some(words) != own_words.as_ref())?;
        Some(ProcessInfo {
            pid,
            parent,
            name: process::name(pid, None)?,
            rank: rank(pid),
            uses_gpu: uses_gpu(pid),
            is_traced: number(Pid::from_raw(pid.try_into().ok()?)?, "TracerPid")? != 0,
            // The kernel puts this to the same test as attaching.
            is_traceable: File::open(format!("/proc/{pid}/mem")).is_ok(),
        })
    };
    parents.iter().filter(|(pid, _)| descends(pid)).filter_map(inmate).collect()
}

fn rank(pid: u32) -> Option<u32> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    RANKS.iter().find_map(|(name, _)| {
        let mut entries = environment.split('\0');
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    })
}

/// A launcher of ranks may open a GPU to count it; only CUDA itself opens these.
fn uses_gpu(pid: u32) -> bool {
    let open = entries(format!("/proc/{pid}/fd")).into_iter().flat_map(fs::read_link);
    open.into_iter()
        .any(|file| matches!(file.as_os_str().as_bytes(), b"/dev/nvidia-uvm" | b"/dev/dxg"))
}
