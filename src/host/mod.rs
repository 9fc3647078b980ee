//! Probe: facts about this machine, gathered without judging them.

mod ask;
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
pub mod prerequisites;
pub mod process;
pub mod program;
pub mod slurm;
pub mod storage;
pub mod surroundings;
pub mod tmp;
pub mod toolkit;
pub mod user;

use std::fs;
use std::path::{Path, PathBuf};

pub use self::ask::{ask, ask_within};
use crate::error::{Context, Result};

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
