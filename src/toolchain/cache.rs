//! The layout of the user's cache directory, and its locks.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::probe::user;
use crate::sys::fs::remove_tree;
use crate::ui::Ui;

/// A file in each installed toolchain. Each session that uses the toolchain holds a shared lock on
/// this file.
pub(super) const IN_USE: &str = ".in-use";
/// A file at the top of the cache. A process locks this file before changing the cache.
pub(super) const LOCK: &str = "lock";
pub(super) const RESET_CACHE: &str = "run `cudabox clean` to reset the cache";

#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

/// While this value exists, `cudabox clean` does not remove the toolchain.
#[derive(Debug)]
pub struct InUse {
    _lock: File,
}

impl InUse {
    pub fn of(prefix: &Path) -> io::Result<Self> {
        let lock = File::open(prefix.join(IN_USE))?;
        // On a file system without locks the toolchain still works, but `clean` may remove it.
        let _ = lock.lock_shared();
        Ok(Self { _lock: lock })
    }
}

impl Cache {
    pub fn locate() -> Result<Self> {
        user::cache_dir().map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Holds one prefix (a directory with `bin`, `lib` and so on) for each installed toolchain.
    pub(super) fn toolchains(&self) -> PathBuf {
        self.0.join("toolchains")
    }

    /// Holds verified downloads. It has the layout of a conda channel, so a copy works as a mirror.
    pub(super) fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    /// Holds the kernels that run-time compilers have built with lines or debug information.
    pub fn kernels(&self) -> PathBuf {
        self.0.join("kernels")
    }

    /// Holds the compiled form of the Python files that cuda-gdb loads.
    pub fn bytecode(&self) -> PathBuf {
        self.0.join("bytecode")
    }

    /// Holds unfinished work. Only the process that has the cache's lock may use it.
    pub(super) fn partial(&self) -> PathBuf {
        self.0.join(".partial")
    }

    /// Takes the cache's lock, and removes the unfinished work of any interrupted process.
    pub(super) fn lock(&self, ui: Ui) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let lock = File::create(self.0.join(LOCK))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            ui.notice(format!("waiting for another cudabox to finish with {}", self.0.display()));
            lock.lock()?;
        }
        match remove_tree(&self.partial()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(lock),
        }
    }

    /// Records that NVIDIA's licence notice has been shown. Returns true only the first time.
    pub(super) fn record_licence_notice(&self) -> bool {
        File::create_new(self.0.join("licence-noted")).is_ok()
    }
}
