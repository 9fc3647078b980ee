//! A detached session's directory in the user's private store. It has the server's socket and the
//! log, and stays after the session has ended.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use super::log::Log;
use crate::error::{Context, Error, Result};
use crate::lease::SessionInfo;
use crate::plan::SessionPaths;
use crate::probe::storage;
use crate::session::{Store, find_own, find_own_exactly};
use crate::sys::fs::{entries, remove_tree};
use crate::sys::socket::path_in;

const SOCKET: &str = "server";
/// One line that says how the session ended.
const ENDING: &str = "ending";
/// The logs of older sessions are removed.
const KEPT_LOGS: usize = 20;

pub struct Directory(pub(super) PathBuf);

impl Directory {
    pub(super) fn create(info: &SessionInfo) -> Result<(Self, UnixListener)> {
        let root = storage::store_root()?.path;
        Store::open(&root)?;
        Self::remove_ended(KEPT_LOGS - 1);
        let directory = Self::in_store(root, info);
        let listen = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory.0)?;
            UnixListener::bind(path_in(&File::open(&directory.0)?, SOCKET))
        };
        let listener = listen().context(format!("cannot make {}", directory.0.display()))?;
        Ok((directory, listener))
    }

    fn in_store(root: PathBuf, info: &SessionInfo) -> Self {
        let name = SessionPaths::new(&root, &info.name, info.id).unique_name;
        Self(root.join(SessionPaths::DETACHED).join(name))
    }

    /// The user's running session with this name, or else the latest one that had it, or else the
    /// running one whose name starts with it.
    pub fn find(name: &str) -> Result<Self> {
        let session = match find_own_exactly(name) {
            Ok(session) => session,
            Err(_) => match Self::all().into_iter().find(|it| it.name() == name) {
                Some(directory) => return Ok(directory),
                None => find_own(name)?,
            },
        };
        let mut candidates =
            Store::existing().map(|it| Self::in_store(it.path().into(), &session.info));
        candidates.find(|it| it.0.exists()).ok_or_else(|| {
            Error::new(format!("session {} is not a detached one", session.info.name))
                .hint("start one with --detach, which `debug`, `attach` and `core` take")
        })
    }

    /// The newest first.
    fn all() -> Vec<Self> {
        let in_store = |store: Store| entries(store.path().join(SessionPaths::DETACHED));
        let mut all: Vec<_> = Store::existing().flat_map(in_store).collect();
        all.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
        all.into_iter().rev().map(Self).collect()
    }

    /// Removes the logs of the sessions that have ended, except the newest few.
    pub fn remove_ended(kept: usize) {
        // A directory that has no socket yet belongs to a session that is starting.
        let has_ended = |it: &Self| it.0.join(SOCKET).exists() && it.connect().is_err();
        Self::all().into_iter().filter(has_ended).skip(kept).for_each(Self::remove);
    }

    pub(super) fn remove(self) {
        let _ = remove_tree(&self.0);
    }

    pub fn name(&self) -> String {
        self.0.file_stem().unwrap_or_default().display().to_string()
    }

    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(path_in(&File::open(&self.0)?, SOCKET))
    }

    pub fn log(&self) -> String {
        Log::read(&self.0)
    }

    pub(super) fn set_ending(&self, text: &str) {
        let _ = fs::write(self.0.join(ENDING), text);
    }

    /// How the session ended, such as `ended with status 0`. `None` while it is running.
    pub fn ending(&self) -> Option<String> {
        let is_gone = self.connect().is_err();
        fs::read_to_string(self.0.join(ENDING))
            .ok()
            .or_else(|| is_gone.then(|| "was killed".into()))
    }
}
