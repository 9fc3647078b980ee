//! Empties the cache of what cudabox put there.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::cache::{Cache, IN_USE};
use crate::error::{Context, Result};
use crate::probe::toolkit;
use crate::sys::fs::{entries, file_name};
use crate::ui::Ui;

impl Cache {
    /// Removes everything but the toolchains of running sessions, which it returns.
    pub fn clean(&self, ui: Ui) -> Result<Vec<PathBuf>> {
        let mut in_use = Vec::new();
        let mut clean = || -> io::Result<()> {
            let _lock = self.lock(ui)?;
            // The cache may be a link to a directory that holds other things too.
            for prefix in entries(self.toolchains())
                .into_iter()
                .filter(|it| it.is_dir() && ends_in_a_hash(it))
            {
                let users = File::create(prefix.join(IN_USE))?;
                if let Err(TryLockError::WouldBlock) = users.try_lock() {
                    in_use.push(prefix);
                    continue;
                }
                // Moved first, so that an interruption leaves no half of a toolchain.
                fs::rename(&prefix, self.partial())?;
                drop(users);
                fs::remove_dir_all(self.partial())?;
            }
            for platform in entries(self.packages()) {
                remove_from(&platform, is_package)?;
            }
            let _ = fs::remove_dir(self.packages());
            remove_from(&self.path().join(toolkit::MEMOS), ends_in_a_hash)
        };
        if self.path().exists() {
            clean().context(format!("cannot clean {}", self.path().display()))?;
        }
        Ok(in_use)
    }
}

/// As the names of toolchains and of memos do.
fn ends_in_a_hash(path: &Path) -> bool {
    file_name(path).bytes().rev().take_while(u8::is_ascii_hexdigit).count() >= 12
}

fn is_package(path: &Path) -> bool {
    [".conda", ".tar.bz2"].iter().any(|ending| file_name(path).ends_with(ending))
}

/// Removes some of a directory's files, and then the directory if that leaves it empty.
fn remove_from(directory: &Path, is_ours: fn(&Path) -> bool) -> io::Result<()> {
    entries(directory).iter().filter(|file| is_ours(file)).try_for_each(fs::remove_file)?;
    let _ = fs::remove_dir(directory);
    Ok(())
}
