//! Removes what cudabox has put in its cache.
//!
//! The cache may be a link to a directory that also holds other files, so this removes only names
//! that cudabox could have chosen.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::cache::{Cache, IN_USE, LOCK};
use crate::error::{Context, Result};
use crate::probe::toolkit;
use crate::sys::fs::{entries, file_name, remove_tree};
use crate::ui::Ui;

impl Cache {
    /// Removes everything except the toolchains that sessions are using, and returns their paths.
    pub fn clean(&self, ui: Ui) -> Result<Vec<PathBuf>> {
        if !self.path().exists() {
            return Ok(Vec::new());
        }
        let clean = || -> io::Result<_> {
            for path in [self.path(), &self.path().join(LOCK), &self.toolchains(), &self.packages()]
            {
                make_writable(path);
            }
            let _lock = self.lock(ui)?;
            let in_use = self.remove_toolchains()?;
            for platform in entries(self.packages()) {
                remove_matching(&platform, is_package)?;
            }
            let _ = fs::remove_dir(self.packages());
            remove_matching(&self.path().join(toolkit::RELEASE_CACHE), ends_in_a_hash)?;
            for compiled in [self.kernels(), self.bytecode()].iter().filter(|it| it.exists()) {
                remove_tree(compiled)?;
            }
            Ok(in_use)
        };
        clean().context(format!("cannot clean {}", self.path().display()))
    }

    /// Returns the toolchains that are in use, and so were not removed.
    fn remove_toolchains(&self) -> io::Result<Vec<PathBuf>> {
        let mut in_use = Vec::new();
        let prefixes = entries(self.toolchains());
        for prefix in prefixes.into_iter().filter(|it| it.is_dir() && ends_in_a_hash(it)) {
            make_writable(&prefix);
            make_writable(&prefix.join(IN_USE));
            let lock = File::create(prefix.join(IN_USE))?;
            if let Err(TryLockError::WouldBlock) = lock.try_lock() {
                in_use.push(prefix);
                continue;
            }
            // Move the toolchain away first, so that an interruption cannot leave an incomplete
            // toolchain in place.
            fs::rename(&prefix, self.partial())?;
            drop(lock);
            remove_tree(&self.partial())?;
        }
        Ok(in_use)
    }
}

/// True for the name of a toolchain, and of a file that stores a host tool's release.
fn ends_in_a_hash(path: &Path) -> bool {
    file_name(path).bytes().rev().take_while(u8::is_ascii_hexdigit).count() >= 12
}

fn is_package(path: &Path) -> bool {
    [".conda", ".tar.bz2"].iter().any(|ending| file_name(path).ends_with(ending))
}

/// Removes the matching files of a directory, and then the directory if it is empty.
fn remove_matching(directory: &Path, matches: fn(&Path) -> bool) -> io::Result<()> {
    for file in entries(directory).iter().filter(|file| matches(file)) {
        make_writable(directory);
        fs::remove_file(file)?;
    }
    let _ = fs::remove_dir(directory);
    Ok(())
}

/// Gives the owner full access. If this fails, the operation that needs the access reports an
/// error.
fn make_writable(path: &Path) {
    if let Ok(file) = path.metadata() {
        let access = if file.is_dir() { 0o700 } else { 0o600 };
        let _ = fs::set_permissions(path, Permissions::from_mode(file.mode() | access));
    }
}
