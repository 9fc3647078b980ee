//! Updates a project's copy on the remote machine, without losing anything that was made there.
//!
//! No file is overwritten or deleted directly. It is first renamed to a backup, `NAME.~1~`. The
//! backup is deleted only if it is still exactly as it was synced, and no running process can write
//! to it. Checking after the rename makes this safe even while a program runs in the copy.

use std::cell::LazyCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{io, mem};

use super::history::{self, History, LastSync};
use super::manifest::{Entry, FileState, Manifest};
use super::messages::{FileRequest, SyncReport};
use super::open_files::paths_in_use;
use crate::error::{Error, Result};
use crate::ui::Ui;

const OWNER_ALL: u32 = 0o700;
/// Leaves room for a backup's suffix in a file name of 255 bytes.
const MAX_BACKUP_STEM: usize = 240;

pub struct ProjectCopy {
    root: PathBuf,
    /// Where `rsync` puts the new files.
    staging: PathBuf,
    history: History,
    report: SyncReport,
    /// The backups that have not been checked yet.
    new_backups: Vec<Backup>,
    /// The read-only directories that were made writable, with the permissions to restore.
    made_writable: Vec<(PathBuf, Permissions)>,
    _lock: File,
}

struct Backup {
    original: OsString,
    name: OsString,
    /// The state that the last sync gave the file, if it came from the local machine.
    synced: Option<FileState>,
}

impl ProjectCopy {
    /// Creates the copy if necessary, and waits until no other sync is updating it.
    pub fn open(root: &Path) -> Result<Self> {
        let staging = root.with_added_extension("staging");
        let lock = lock_and_create(root, &staging).map_err(failed_on(root))?;
        Ok(Self {
            root: root.into(),
            staging,
            history: history::load(root),
            report: SyncReport::default(),
            new_backups: Vec::new(),
            made_writable: Vec::new(),
            _lock: lock,
        })
    }

    /// Applies deletions, directories and links. Returns the regular files that must be sent.
    pub fn prepare(&mut self, manifest: &Manifest) -> Result<FileRequest> {
        self.apply_deletions(manifest)?;
        let mut names = Vec::new();
        for (name, entry) in manifest {
            let path = self.root.join(name);
            let remote = FileState::of(&path);
            if remote.as_ref() == Some(&entry.state) {
                self.record(name, entry, entry.state.clone());
                continue;
            }
            // A link to a directory can be used in place of a directory, but a file cannot.
            let remote = remote.filter(|_| entry.state != FileState::Directory || path.is_dir());
            // If the local file has not changed since the last sync, the remote version stays.
            let unchanged = self.history.get_mut(name).filter(|last| last.local == entry.state);
            if let Some((last, remote)) = unchanged.zip(remote) {
                last.is_extra = entry.is_extra;
                if remote != last.remote {
                    self.report.kept.push(name.clone());
                }
            } else if matches!(entry.state, FileState::File { .. }) {
                names.push(name.clone());
            } else {
                self.create(name, entry, manifest).map_err(failed_on(&path))?;
            }
        }
        Ok(FileRequest { names, staging_directory: self.staging.clone().into() })
    }

    /// Moves each file in `names` from the staging directory into the copy, if the file has
    /// arrived.
    pub fn install(&mut self, manifest: &Manifest, names: &[OsString]) -> Result<()> {
        for (name, entry) in names.iter().filter_map(|name| manifest.get_key_value(name)) {
            let (staged, path) = (self.staging.join(name), self.root.join(name));
            if let Some(state) = FileState::of(&staged) {
                let moved = self.back_up(name, manifest).and_then(|()| move_file(&staged, &path));
                moved.map_err(failed_on(&path))?;
                self.record(name, entry, state);
                self.report.files_copied += 1;
            }
        }
        Ok(())
    }

    /// Cleans up and saves the history. Call this after an error too.
    pub fn close(mut self) -> (SyncReport, Result<()>) {
        self.discard_needless_backups();
        for (directory, permissions) in self.made_writable.drain(..).rev() {
            // A file or a link may have replaced the directory during the sync.
            if FileState::of(&directory) == Some(FileState::Directory) {
                let _ = fs::set_permissions(directory, permissions);
            }
        }
        // If this fails, the next sync tries again and reports the error.
        let _ = fs::remove_dir_all(&self.staging);
        (self.report, history::save(&self.root, &self.history))
    }

    /// Deletes what the project no longer has, unless it was changed on this machine.
    fn apply_deletions(&mut self, manifest: &Manifest) -> Result<()> {
        let is_deleted = |name: &OsString, last: &LastSync| match manifest.get(name) {
            Some(entry) => last.local == FileState::Directory && entry.state != last.local,
            None => !last.is_extra,
        };
        let deleted = self.history.iter().filter(|(name, last)| is_deleted(name, last));
        let deleted: Vec<_> =
            deleted.map(|(name, last)| (name.clone(), last.remote.clone())).collect();
        let mut directories = Vec::new();
        for (name, synced) in deleted {
            let path = self.root.join(&name);
            match FileState::of(&path).filter(|state| *state == synced) {
                Some(FileState::Directory) => directories.push(path),
                Some(_) => self.back_up(&name, manifest).map_err(failed_on(&path))?,
                None => {}
            }
            self.history.remove(&name);
        }
        self.discard_needless_backups();
        let in_use = LazyCell::new(paths_in_use);
        for directory in directories.iter().rev() {
            if directory.canonicalize().is_ok_and(|it| !in_use.contains(&it)) {
                // This fails if the directory holds a file that was made on this machine.
                let _ =
                    self.make_parent_writable(directory).and_then(|()| fs::remove_dir(directory));
            }
        }
        Ok(())
    }

    /// Creates a directory or a symbolic link.
    fn create(&mut self, name: &OsStr, entry: &Entry, manifest: &Manifest) -> io::Result<()> {
        let path = self.root.join(name);
        self.back_up(name, manifest)?;
        match &entry.state {
            FileState::Link(target) => symlink(target, path)?,
            _ => DirBuilder::new().mode(entry.mode | OWNER_ALL).create(path)?,
        }
        self.record(name, entry, entry.state.clone());
        Ok(())
    }

    fn record(&mut self, name: &OsStr, entry: &Entry, remote: FileState) {
        let last = LastSync { local: entry.state.clone(), remote, is_extra: entry.is_extra };
        self.history.insert(name.into(), last);
    }

    /// Frees `name` for a new file, by renaming the file that has this name, if there is one.
    fn back_up(&mut self, name: &OsStr, manifest: &Manifest) -> io::Result<()> {
        let path = self.root.join(name);
        self.make_parent_writable(&path)?;
        let is_free = |name: &OsString| {
            !manifest.contains_key(name) && self.root.join(name).symlink_metadata().is_err()
        };
        let backup =
            backup_names(name.as_ref()).find(is_free).ok_or(io::ErrorKind::AlreadyExists)?;
        match fs::rename(&path, self.root.join(&backup)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed?,
        }
        let synced = self.history.remove(name).map(|last| last.remote);
        self.new_backups.push(Backup { original: name.into(), name: backup, synced });
        Ok(())
    }

    /// Deletes the backups that hold no work from this machine, and reports the others.
    fn discard_needless_backups(&mut self) {
        let in_use = LazyCell::new(paths_in_use);
        for Backup { original, name, synced } in mem::take(&mut self.new_backups) {
            let path = self.root.join(&name);
            let is_in_use = || path.canonicalize().is_ok_and(|real| in_use.contains(&real));
            // The state is read last, so that it shows the writes of a process that has just ended.
            let is_needless = synced.is_some()
                && (path.is_symlink() || !is_in_use())
                && FileState::of(&path) == synced;
            if !is_needless || fs::remove_file(&path).is_err() {
                self.report.backups.push((original, name));
            }
        }
    }

    fn make_parent_writable(&mut self, path: &Path) -> io::Result<()> {
        let parent = path.parent().unwrap_or(path);
        let permissions = parent.metadata()?.permissions();
        if permissions.mode() & OWNER_ALL != OWNER_ALL {
            fs::set_permissions(parent, Permissions::from_mode(permissions.mode() | OWNER_ALL))?;
            self.made_writable.push((parent.canonicalize()?, permissions));
        }
        Ok(())
    }
}

/// Returns the locked file, once the copy exists and the staging directory is empty.
fn lock_and_create(root: &Path, staging: &Path) -> io::Result<File> {
    fs::create_dir_all(root)?;
    let lock = File::create(root.with_added_extension("lock"))?;
    // Other errors are ignored, because some network file systems have no locks.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        Ui::Normal.note("waiting for another --sync of this project to finish");
        lock.lock()?;
    }
    if staging.exists() {
        fs::remove_dir_all(staging)?;
    }
    DirBuilder::new().mode(OWNER_ALL).create(staging)?;
    Ok(lock)
}

/// `NAME.~1~`, `NAME.~2~` and so on, as `cp --backup=numbered` makes them.
fn backup_names(name: &Path) -> impl Iterator<Item = OsString> {
    let stem = name.file_name().unwrap_or_default().as_bytes();
    let stem = name.with_file_name(OsStr::from_bytes(&stem[..stem.len().min(MAX_BACKUP_STEM)]));
    (1..u32::MAX).map(move |number| stem.with_added_extension(format!("~{number}~")).into())
}

/// A directory of the copy can be a link to another disk. `rename` fails across disks, so the file
/// is then copied.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let file = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
            fs::copy(from, &file)?;
            file.as_file().set_modified(from.metadata()?.modified()?)?;
            Ok(file.persist_noclobber(to).map(drop)?)
        }
        renamed => renamed,
    }
}

fn failed_on(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        Error::new(format!("cannot update {}", path.display()))
            .caused_by(&error)
            .hint("on that machine, check this path; XDG_DATA_HOME there sets where copies go")
    }
}
