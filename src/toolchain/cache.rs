//! The user's cache: installs a pinned set whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::lock::{PackageSet, Pinned};
use super::{download, unpack};
use crate::config::Mirror;
use crate::error::{Context, Error, Result};
use crate::probe::{storage, user};
use crate::sys::fs::remove_tree;
use crate::ui::{TICK, Ui};

/// Held shared by each session, so that `clean` leaves its toolchain alone.
pub(super) const IN_USE: &str = ".in-use";
pub(super) const LOCK: &str = "lock";
pub(super) const RESET_CACHE: &str = "run `cudabox clean` to reset the cache";
const LICENCE_NOTICE: &str = "NVIDIA's licence applies to the CUDA tools that cudabox fetches: \
                              https://docs.nvidia.com/cuda/eula/";

#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

/// Keeps an installed set from being removed.
#[derive(Debug)]
pub struct InUse {
    _lock: File,
}

impl InUse {
    pub fn of(prefix: &Path) -> io::Result<Self> {
        let lock = File::open(prefix.join(IN_USE))?;
        // A file system without locks only loses the protection from `clean`.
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

    pub(super) fn toolchains(&self) -> PathBuf {
        self.0.join("toolchains")
    }

    /// Verified downloads, laid out as a channel so that a copy of it serves as a mirror.
    pub(super) fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    /// Work in progress. Only the holder of the lock may touch it.
    pub(super) fn partial(&self) -> PathBuf {
        self.0.join(".partial")
    }

    /// Takes the lock under which the cache changes, and clears away any interrupted work.
    pub(super) fn lock(&self, ui: Ui) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let lock = File::create(self.0.join(LOCK))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            ui.notice(format!("waiting for another cudabox to finish with {}", self.0.display()));
            lock.lock()?;
        }
        remove_if_present(&self.partial())?;
        Ok(lock)
    }

    fn check_fit_for_programs(&self) -> Result<()> {
        let refusal = Error::new(format!("cannot use the cache {}", self.0.display()));
        let refusal = match storage::writable(&self.0) {
            Err(error) => refusal.because(&error),
            Ok(storage) if !storage.executable => refusal.cause("it is mounted noexec"),
            Ok(_) if self.0.to_str().is_none() => refusal.cause("conda packages need a UTF-8 path"),
            Ok(_) => return Ok(()),
        };
        Err(refusal.hint(ELSEWHERE))
    }

    /// True the first time only.
    fn owes_licence_notice(&self) -> bool {
        File::create_new(self.0.join("licence-noted")).is_ok()
    }
}

const ELSEWHERE: &str = "set XDG_CACHE_HOME to a directory that you can write, with 1 GB free";

impl Pinned {
    /// Installs the set if it is missing.
    pub fn provide(&self, mirror: Option<&Mirror>, ui: Ui) -> Result<InUse> {
        if let Ok(in_use) = self.claim() {
            return Ok(in_use);
        }
        self.under_lock(
            ui,
            || if self.is_installed() { Ok(()) } else { self.install(mirror, ui) },
        )?;
        let claimed = self.claim().context(format!("cannot use {}", self.prefix.display()));
        claimed.map_err(|error| error.hint(RESET_CACHE))
    }

    /// Lends `pack` a copy of the set that is made to stand at `place`, as in an image.
    pub fn export<T>(
        &self,
        place: &Path,
        mirror: Option<&Mirror>,
        ui: Ui,
        pack: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        self.under_lock(ui, || pack(&self.stage(place, mirror, ui)?))
    }

    fn under_lock<T>(&self, ui: Ui, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.cache.check_fit_for_programs()?;
        let failure = format!("cannot install {self} in {}", self.cache.0.display());
        let _lock = self.cache.lock(ui).context(&failure).map_err(|it| it.hint(ELSEWHERE))?;
        let outcome = work();
        let _ = remove_tree(self.cache.partial());
        outcome.map_err(|error| Error::new(failure).cause(error.summary()).hints(error.hints))
    }

    fn claim(&self) -> io::Result<InUse> {
        let in_use = InUse::of(&self.prefix)?;
        self.program().metadata().map(|_| in_use)
    }

    fn stage(&self, place: &Path, mirror: Option<&Mirror>, ui: Ui) -> Result<PathBuf> {
        if self.set != PackageSet::Bubblewrap && self.cache.owes_licence_notice() {
            ui.notice(LICENCE_NOTICE);
        }
        let (packages, partial) = (self.cache.packages(), self.cache.partial());
        fs::create_dir(&partial).context("cannot write there")?;
        download::fetch(self, mirror, &packages, &partial, ui)?;
        let staging = partial.join("prefix");
        let spinner = ui.spinner(&format!("unpacking {self}"));
        spinner.enable_steady_tick(TICK);
        let archives = Vec::from_iter(self.packages.iter().map(|it| packages.join(&it.file)));
        unpack::build_prefix(&archives, &staging, place)?;
        Ok(staging)
    }

    fn install(&self, mirror: Option<&Mirror>, ui: Ui) -> Result<()> {
        let staged = self.stage(&self.prefix, mirror, ui)?;
        let publish = || {
            let marker = File::create(staged.join(IN_USE))?;
            // Or a power cut could leave the name in place and the files empty.
            rustix::fs::syncfs(marker)?;
            fs::create_dir_all(self.cache.toolchains())?;
            fs::rename(&staged, &self.prefix)
        };
        publish().context("cannot move it into place")
    }
}

fn remove_if_present(directory: &Path) -> io::Result<()> {
    match remove_tree(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
