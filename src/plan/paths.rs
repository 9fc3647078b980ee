//! Where a session's files are on the host.

use std::path::{Path, PathBuf};

use super::Directories;
use crate::lease::{SessionId, SessionName};
use crate::protocol::inside;

/// The paths of one session. They are under the *store*, the user's private directory for sessions.
#[derive(Clone, Debug)]
pub struct SessionPaths {
    /// The store.
    pub root: PathBuf,
    /// `NAME.ID`, which names the session's directory and its container.
    pub unique_name: String,
}

impl SessionPaths {
    /// In the store: one directory for each live session.
    pub const SESSIONS: &str = "sessions";
    /// In the store: the files that are kept from earlier sessions.
    pub const KEPT: &str = "kept";
    /// In the store: one directory for each detached session, running or ended.
    pub const DETACHED: &str = "detached";

    /// In a session's directory: the box's private `/tmp`.
    pub const TMP: &str = "tmp";
    /// In a session's directory: a link to the box's private `TMPDIR`.
    pub const TMPDIR: &str = "tmpdir";
    /// In a session's directory: see [`Directories::artifacts`].
    pub const ARTIFACTS: &str = "artifacts";
    /// In a session's directory: the files that the command wrote in its image, outside any mount.
    pub const IMAGE: &str = "image";
    /// In a session's directory: the socket to which init (the box's first process) connects from a
    /// container. For a devcontainer, this is a directory that holds the permit for its next start.
    pub const CONTROL: &str = "control";
    /// In a session's directory: the socket to which `exec` and `attach` connect.
    pub const CLIENTS: &str = "clients";
    /// In a session's directory: the socket to which `stop` connects.
    pub const STOP: &str = "stop";

    pub fn new(root: &Path, name: &SessionName, id: SessionId) -> Self {
        Self { root: root.to_owned(), unique_name: format!("{name}.{id}") }
    }

    pub fn directory(&self) -> PathBuf {
        self.root.join(Self::SESSIONS).join(&self.unique_name)
    }

    /// The path of a file in the session's directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    /// Where the command finds cudabox's own files. Without a box, that is the session's directory.
    pub(super) fn own_directory(&self, has_namespaces: bool) -> PathBuf {
        if has_namespaces { inside::ROOT.into() } else { self.directory() }
    }

    pub fn workload_directories(&self, has_namespaces: bool) -> Directories {
        let own = self.own_directory(has_namespaces);
        Directories { scratch: own.join("build"), artifacts: own.join(Self::ARTIFACTS) }
    }
}
