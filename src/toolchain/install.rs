//! Installs a set of pinned packages (the exact versions that a lock file lists) in the cache,
//! atomically.
//!
//! Each set gets its own *prefix*: a directory with `bin`, `lib` and so on.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::cache::{IN_USE, InUse, RESET_CACHE};
use super::pinned::{PackageSet, Pinned};
use super::{download, unpack};
use crate::config::Mirror;
use crate::error::{Context, Error, Result};
use crate::probe::storage;
use crate::sys::fs::remove_tree;
use crate::ui::Ui;

const LICENCE_NOTICE: &str = "NVIDIA's licence applies to the CUDA tools that cudabox fetches: \
                              https://docs.nvidia.com/cuda/eula/";
const MOVE_CACHE: &str = "set XDG_CACHE_HOME to a directory that you can write, with 1 GB free";

impl Pinned {
    /// Installs the packages if they are missing, and marks them as in use.
    pub fn provide(&self, mirror: Option<&Mirror>, ui: Ui) -> Result<InUse> {
        if let Ok(in_use) = self.mark_in_use() {
            return Ok(in_use);
        }
        let in_use = self.with_cache_lock(ui, || {
            if !self.is_installed() {
                self.install(mirror, ui)?;
            }
            // Do this before the lock is released. Otherwise a waiting `clean` could remove the
            // prefix.
            Ok(self.mark_in_use())
        })?;
        let failure = format!("cannot use {}", self.prefix.display());
        in_use.context(failure).map_err(|error| error.hint(RESET_CACHE))
    }

    /// Calls `pack` with a temporary prefix that works once it is copied to `destination`, for
    /// example in an image.
    pub fn export<T>(
        &self,
        destination: &Path,
        mirror: Option<&Mirror>,
        ui: Ui,
        pack: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        self.with_cache_lock(ui, || pack(&self.stage(destination, mirror, ui)?))
    }

    fn with_cache_lock<T>(&self, ui: Ui, work: impl FnOnce() -> Result<T>) -> Result<T> {
        check_can_hold_programs(self.cache.path())?;
        let failure = format!("cannot install {self} in {}", self.cache.path().display());
        let _lock = self.cache.lock(ui).context(&failure).map_err(|it| it.hint(MOVE_CACHE))?;
        let outcome = work();
        let _ = remove_tree(&self.cache.partial());
        outcome.map_err(|error| Error::new(failure).cause(error.summary()).hints(error.hints))
    }

    fn mark_in_use(&self) -> io::Result<InUse> {
        let in_use = InUse::of(&self.prefix)?;
        // `clean` may have removed the prefix while this process waited for the lock.
        self.program().metadata().map(|_| in_use)
    }

    /// Downloads and unpacks the packages into a temporary prefix, and returns its path.
    fn stage(&self, destination: &Path, mirror: Option<&Mirror>, ui: Ui) -> Result<PathBuf> {
        if matches!(self.set, PackageSet::Debugger | PackageSet::Compiler)
            && self.cache.record_licence_notice()
        {
            ui.notice(LICENCE_NOTICE);
        }
        fs::create_dir(self.cache.partial()).context("cannot write to the cache")?;
        let archives = download::fetch(self, mirror, ui)?;
        let staging = self.cache.partial().join("prefix");
        let unpack = || unpack::build_prefix(&archives, &staging, destination);
        ui.while_busy(&format!("unpacking {self}"), unpack)?;
        Ok(staging)
    }

    fn install(&self, mirror: Option<&Mirror>, ui: Ui) -> Result<()> {
        let staging = self.stage(&self.prefix, mirror, ui)?;
        let publish = || {
            let marker = File::create(staging.join(IN_USE))?;
            // Without this, a power failure could leave an installed prefix with empty files.
            rustix::fs::syncfs(marker)?;
            fs::create_dir_all(self.cache.toolchains())?;
            fs::rename(&staging, &self.prefix)
        };
        publish().context("cannot move the unpacked files into place")
    }
}

fn check_can_hold_programs(cache: &Path) -> Result<()> {
    let error = Error::new(format!("cannot use the cache {}", cache.display()));
    let error = match storage::writable(cache) {
        Err(cause) => error.caused_by(&cause),
        Ok(storage) if !storage.executable => error.cause("it is mounted noexec"),
        Ok(_) if cache.to_str().is_none() => error.cause("conda packages need a UTF-8 path"),
        Ok(_) => return Ok(()),
    };
    Err(error.hint(MOVE_CACHE))
}
