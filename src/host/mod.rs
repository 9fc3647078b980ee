//! Probe: facts about this machine, gathered without judging them.

pub mod devices;
pub mod display;
pub mod driver;
pub mod dump;
pub mod gpu;
pub mod imports;
pub mod kernels;
pub mod libraries;
pub mod machine;
pub mod mounts;
pub mod nvml;
pub mod pci;
pub mod process;
pub mod program;
pub mod slurm;
pub mod storage;
pub mod surroundings;
pub mod tmp;
pub mod toolkit;
pub mod user;

use std::fs;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use crate::error::{Context, Result};
use crate::events::{readable, wait};

/// A directory's entries in order; none if it cannot be read.
pub fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The value in a one-line file, such as those of sysfs.
pub fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn own_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find cudabox's own executable")
}

/// The last component of a path, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// What a program prints on both streams. One that does not finish in time is killed.
pub fn ask(mut command: Command) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + Duration::from_secs(15);
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: this one system call is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.process_group(0).spawn()?;
    drop(command);

    let mut answer = Vec::new();
    let mut chunk = [0; 4096];
    let outcome = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            break Err(io::ErrorKind::TimedOut.into());
        }
        if wait([readable(&reader)], Some(left))? == [false] {
            continue;
        }
        match reader.read(&mut chunk) {
            Ok(0) => break Ok(answer),
            Ok(count) => answer.extend(&chunk[..count]),
            Err(error) => break Err(error),
        }
    };
    if outcome.is_err() {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    }
    child.wait()?;
    outcome
}
