//! The user's private directory on this machine: one directory for each session, and kept files.
//!
//! A session's directory is locked for as long as anything of that session runs, so one that
//! can be locked is a dead session's.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::delivery;
use super::leftovers::{self, Files};
use crate::error::{Context, Result};
use crate::lease::SessionInfo;
use crate::plan::{Plan, SessionPaths, TmpPlan};
use crate::probe::storage;
use crate::probe::tmp::Entry;
use crate::sys::fs::entries;
use crate::ui::Ui;

#[derive(Clone)]
pub struct Store(PathBuf);

/// A live session's directory.
pub struct Scratch {
    store: Store,
    directory: PathBuf,
    lock: File,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        let open = || {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(0o700).create(root)?;
            storage::check_private(root)?;
            builder.create(root.join(SessionPaths::SESSIONS))
        };
        open().context(format!("cannot use {}", root.display()))?;
        Ok(Self(root.to_owned()))
    }

    pub fn existing() -> impl Iterator<Item = Self> {
        let roots = storage::scratch_roots().into_iter();
        roots.filter(|root| storage::check_private(root).is_ok()).map(Self)
    }

    /// Connects to a session of this store. Only its user can, since the store is private.
    pub(super) fn knock(&self, info: &SessionInfo) -> io::Result<UnixStream> {
        let directory = File::open(SessionPaths::new(&self.0, &info.name, info.id).directory())?;
        UnixStream::connect(socket_in(&directory, SessionPaths::DOOR))
    }

    pub fn kept(&self) -> impl Iterator<Item = Files> {
        self.kept_directories().into_iter().map(Files::measure)
    }

    pub fn kept_directories(&self) -> Vec<PathBuf> {
        entries(self.0.join(SessionPaths::KEPT))
    }

    pub(super) fn begin(&self, plan: &Plan) -> Result<Scratch> {
        let directory = plan.site.directory();
        let begin = || -> io::Result<File> {
            // Keeps a sweep from seeing the directory before it is locked.
            let sessions = File::open(self.0.join(SessionPaths::SESSIONS))?;
            sessions.lock_shared()?;
            DirBuilder::new().mode(0o700).create(&directory)?;
            let lock = File::open(&directory)?;
            lock.lock()?;
            drop(sessions);
            lay_out(plan).map(|()| lock)
        };
        let lock = begin().context(format!("cannot make {}", directory.display()))?;
        Ok(Scratch { store: self.clone(), directory, lock })
    }

    /// Clears away the directories of sessions that were killed, keeping their files.
    pub fn sweep(&self, ui: Ui) {
        let sessions = self.0.join(SessionPaths::SESSIONS);
        let Some(all) = try_lock(&sessions) else {
            return;
        };
        let dead = entries(sessions).into_iter().filter_map(|it| Some((try_lock(&it)?, it)));
        let dead: Vec<_> = dead.collect();
        drop(all);
        for (_lock, directory) in dead {
            delivery::withdraw(&directory);
            if self.keep_leftovers(&directory, " of a killed session", ui) {
                let _ = leftovers::remove_tree(&directory);
            }
        }
    }

    /// False if files remain that could not be moved to safety.
    fn keep_leftovers(&self, directory: &Path, whose: &str, ui: Ui) -> bool {
        let tmp = directory.join(SessionPaths::TMP);
        if !leftovers::prune(&tmp) {
            return true;
        }
        let place = self.0.join(SessionPaths::KEPT).join(directory.file_name().unwrap_or_default());
        let moved = fs::create_dir_all(self.0.join(SessionPaths::KEPT))
            .and_then(|()| fs::rename(&tmp, &place));
        let files = Files::measure(if moved.is_ok() { place } else { tmp });
        ui.notice(format!("kept from the /tmp{whose}: {files}"));
        moved.is_ok()
    }
}

impl Scratch {
    pub fn lock(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// A fresh socket, so that a runtime that was given up on cannot answer for the next.
    pub fn listen(&self, name: &str) -> io::Result<UnixListener> {
        let socket = socket_in(&self.lock, name);
        let _ = fs::remove_file(&socket);
        UnixListener::bind(socket)
    }

    /// Once the box is dead: delivers its outputs, keeps its other files, and removes the rest.
    pub fn settle(self, plan: &TmpPlan, ui: Ui) {
        delivery::deliver(&self.directory, plan, ui);
        let safe = self.store.keep_leftovers(&self.directory, " of this session", ui);
        drop(self.lock);
        // A runtime that is still at work holds the lock, and then a later sweep finishes this.
        if safe && let Some(_lock) = try_lock(&self.directory) {
            let _ = leftovers::remove_tree(&self.directory);
        }
    }
}

/// Makes what the plan mounts from the session's directory. A devcontainer's may be there already.
pub fn lay_out(plan: &Plan) -> io::Result<()> {
    let make = |directory: &Path| DirBuilder::new().recursive(true).mode(0o700).create(directory);
    make(&plan.site.tmp())?;
    for (name, entry) in plan.tmp.stubs() {
        let stub = plan.site.tmp().join(name);
        // One that is under another stub is covered by that one's mount.
        if stub.try_exists().is_ok() && stub.symlink_metadata().is_err() {
            stub.parent().map(make).transpose()?;
            make_stub(&stub, entry)?;
        }
    }
    plan.files.iter().try_for_each(|(name, text)| fs::write(plan.site.directory().join(name), text))
}

/// Through a descriptor, since the directory's own path may be too long for a socket.
fn socket_in(directory: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", directory.as_raw_fd())
}

fn try_lock(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|lock| lock.try_lock().is_ok())
}

/// What a host entry is mounted on. Having no permissions marks it as ours, even after a crash.
fn make_stub(path: &Path, entry: &Entry) -> io::Result<()> {
    match entry {
        Entry::Link(target) => symlink(target, path),
        Entry::Directory => DirBuilder::new().mode(0o0).create(path),
        _ => OpenOptions::new().write(true).create_new(true).mode(0o0).open(path).map(drop),
    }
}
