//! The directory of a live session, and the other files that the session needs on the host.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use super::Store;
use super::kept::THIS_SESSION;
use super::store::try_lock;
use crate::error::{Context, Result};
use crate::plan::{Plan, SessionPaths};
use crate::sys::socket::path_in;
use crate::ui::Ui;

pub struct SessionDirectory {
    store: Store,
    path: PathBuf,
    lock: File,
}

impl SessionDirectory {
    pub fn create(store: &Store, plan: &Plan) -> Result<Self> {
        let path = plan.paths.directory();
        let lock = store.create_locked(&path).context(format!("cannot make {}", path.display()))?;
        let directory = Self { store: store.clone(), path, lock };
        match create_host_files(plan) {
            Ok(()) => Ok(directory),
            Err(error) => {
                directory.close(Ui::Silent);
                Err(error)
            }
        }
    }

    /// A copy of the directory's lock.
    pub fn lock(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// Creates a new socket, so that a runtime that has failed cannot connect in place of the next
    /// runtime.
    pub fn listen(&self, name: &str) -> io::Result<UnixListener> {
        let socket = path_in(&self.lock, name);
        let _ = fs::remove_file(&socket);
        UnixListener::bind(socket)
    }

    /// See [`Store::close_session`].
    pub fn close(self, ui: Ui) -> Option<PathBuf> {
        self.store.close_session(&self.path, THIS_SESSION, ui)
    }

    /// Like [`Self::close`], for a runtime that is still removing the box. The directory stays.
    pub fn keep_files_only(self, ui: Ui) -> Option<PathBuf> {
        self.store.keep_files(&self.path, THIS_SESSION, false, ui).artifacts
    }

    /// Like [`Self::close`], but if a runtime is still running, this leaves the clean-up to a later
    /// launch.
    pub fn close_if_unused(self, ui: Ui) {
        drop(self.lock);
        if let Some(lock) = try_lock(&self.path) {
            Self { lock, ..self }.close(ui);
        }
    }
}

/// Creates a plan's [`HostSetup`](crate::plan::HostSetup). For a devcontainer, the files may exist
/// already.
pub fn create_host_files(plan: &Plan) -> Result<()> {
    let setup = &plan.host_setup;
    let failure = |path: &Path| format!("cannot make {}", path.display());
    for (directory, mode) in &setup.shared_directories {
        // Another launch may create it at the same moment.
        if fs::create_dir(directory).is_ok() {
            fs::set_permissions(directory, Permissions::from_mode(*mode))
                .context(failure(directory))?;
        }
    }
    if let Some(tmpdir) = &setup.tmpdir {
        // The link comes first, so that the directory can be found if cudabox is killed.
        symlink(tmpdir, plan.paths.file(SessionPaths::TMPDIR))
            .and_then(|()| DirBuilder::new().mode(0o700).create(tmpdir))
            .context(failure(tmpdir))?;
    }
    for directory in &setup.directories {
        create_private_directories(directory).context(failure(directory))?;
    }
    for (file, text) in &setup.files {
        fs::write(file, text).context(failure(file))?;
    }
    for (link, target) in setup.links.iter().filter(|(link, _)| !link.is_symlink()) {
        symlink(target, link).context(failure(link))?;
    }
    for (point, source) in setup.mount_points.iter().filter(|(point, _)| !point.exists()) {
        create_mount_point(point, source).context(failure(point))?;
    }
    Ok(())
}

fn create_private_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A mount point is created with no permissions. The clean-up uses that mode to distinguish it from
/// the program's files, even after a crash.
fn create_mount_point(point: &Path, source: &Path) -> io::Result<()> {
    point.parent().map(create_private_directories).transpose()?;
    if source.is_dir() {
        return DirBuilder::new().mode(0o0).create(point);
    }
    OpenOptions::new().write(true).create_new(true).mode(0o0).open(point).map(drop)
}
