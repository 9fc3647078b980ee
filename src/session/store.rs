//! The store: the user's private directory on this machine. It holds live sessions and kept files.
//!
//! A session's directory is locked for as long as any process of that session runs. So a directory
//! that can be locked belongs to a dead session.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::kept::{self, Kept, KeptFiles};
use crate::error::{Context, Result};
use crate::lease::SessionInfo;
use crate::plan::SessionPaths;
use crate::probe::storage;
use crate::runtime;
use crate::sys::fs::{entries, remove_tree};
use crate::sys::socket::path_in;
use crate::ui::Ui;

#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    /// Creates the store if it does not exist.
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

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Every store that the user has. There can be several, if a disk was full at some time.
    pub fn existing() -> impl Iterator<Item = Self> {
        let roots = storage::store_roots().into_iter();
        roots.filter(|root| storage::check_private(root).is_ok()).map(Self)
    }

    /// Connects to one of a session's sockets. Only the session's owner can connect, because a
    /// store is private.
    pub(super) fn connect(session: &SessionInfo, socket: &str) -> Option<UnixStream> {
        Self::directories_of(session).find_map(|directory| {
            UnixStream::connect(path_in(&File::open(directory).ok()?, socket)).ok()
        })
    }

    pub(super) fn has_file(session: &SessionInfo, name: &str) -> bool {
        Self::directories_of(session).any(|directory| directory.join(name).exists())
    }

    fn directories_of(session: &SessionInfo) -> impl Iterator<Item = PathBuf> {
        Self::existing().map(|it| SessionPaths::new(&it.0, &session.name, session.id).directory())
    }

    pub fn kept_files(&self) -> impl Iterator<Item = KeptFiles> {
        self.kept_directories().into_iter().map(KeptFiles::measure)
    }

    pub fn kept_directories(&self) -> Vec<PathBuf> {
        entries(self.0.join(SessionPaths::KEPT))
    }

    /// Creates a session's directory, and returns its lock.
    pub(super) fn create_locked(&self, directory: &Path) -> io::Result<File> {
        // The clean-up of dead sessions needs an exclusive lock on the parent. So this shared lock
        // prevents another launch from removing the new directory before it is locked.
        let sessions = File::open(self.0.join(SessionPaths::SESSIONS))?;
        sessions.lock_shared()?;
        DirBuilder::new().mode(0o700).create(directory)?;
        let lock = File::open(directory)?;
        lock.lock().map(|()| lock)
    }

    /// Keeps the files of sessions that were killed, and removes their containers and directories.
    pub fn clean_up_dead_sessions(&self, ui: Ui) {
        let sessions = self.0.join(SessionPaths::SESSIONS);
        let Some(all) = try_lock(&sessions) else {
            return;
        };
        let dead = entries(sessions).into_iter().filter_map(|it| Some((try_lock(&it)?, it)));
        let dead: Vec<_> = dead.collect();
        drop(all);
        for (_lock, directory) in dead {
            self.close_session(&directory, "a killed session", ui);
        }
    }

    /// Keeps a session's files, and removes its container and its directory. The box must be dead.
    ///
    /// Returns where its artifacts are now. If a step fails, the directory is left for a later try.
    pub(super) fn close_session(&self, directory: &Path, whose: &str, ui: Ui) -> Option<PathBuf> {
        let container = runtime::remove_leftover_container(directory);
        if let Err(error) = &container {
            ui.notice(format!("cannot remove the container of {whose}: {}", error.summary()));
        }
        let kept = self.keep_files(directory, whose, container.is_ok(), ui);
        if container.is_ok() && kept.is_complete {
            let _ = remove_tree(directory);
        }
        kept.artifacts
    }

    /// If `is_container_saved` is false, the copy of the container's files may be incomplete, so
    /// that copy is not moved.
    pub(super) fn keep_files(
        &self,
        directory: &Path,
        whose: &str,
        is_container_saved: bool,
        ui: Ui,
    ) -> Kept {
        let skipped = (!is_container_saved).then_some(SessionPaths::IMAGE);
        kept::keep(directory, &self.0.join(SessionPaths::KEPT), skipped, whose, ui)
    }
}

pub(super) fn try_lock(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|lock| lock.try_lock().is_ok())
}
