//! Where a session keeps its files.

use std::path::{Path, PathBuf};

use crate::lease::{SessionId, SessionName};

/// A session's own directory on the host.
#[derive(Clone, Debug)]
pub struct SessionPaths {
    pub root: PathBuf,
    pub id: String,
}

impl SessionPaths {
    pub const SESSIONS: &str = "sessions";
    pub const KEPT: &str = "kept";
    pub const TMP: &str = "tmp";
    pub const SOCKET: &str = "control";

    /// Where `exec`, `attach` and `stop` reach the box's init.
    pub const DOOR: &str = "door";

    pub fn new(root: &Path, name: &SessionName, id: SessionId) -> Self {
        Self { root: root.to_owned(), id: format!("{name}.{id}") }
    }

    pub fn directory(&self) -> PathBuf {
        self.root.join(Self::SESSIONS).join(&self.id)
    }

    /// Where what is left in its `/tmp` goes afterwards.
    pub fn kept(&self) -> PathBuf {
        self.root.join(Self::KEPT).join(&self.id)
    }

    pub fn tmp(&self) -> PathBuf {
        self.directory().join(Self::TMP)
    }
}
