//! The messages of the sync channel, in the order in which they are sent.
//!
//! File names are relative to the project. "The copy" is the project's copy on the remote machine.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::manifest::Entry;

/// From the local machine: what the copy must contain.
#[derive(Serialize, Deserialize)]
pub struct SyncRequest {
    /// The absolute path of the copy.
    pub copy: OsString,
    pub entries: Vec<(OsString, Entry)>,
}

/// From the remote machine, in a `Result`: the regular files that `rsync` must send.
#[derive(Serialize, Deserialize)]
pub struct FileRequest {
    pub names: Vec<OsString>,
    pub staging_directory: OsString,
}

/// From the local machine: `rsync` has exited. The reply is a `Result<()>`.
#[derive(Serialize, Deserialize)]
pub struct TransferEnded;

/// From the remote machine: what the sync did. This is sent after an error too.
#[derive(Default, Serialize, Deserialize)]
pub struct SyncReport {
    pub files_copied: usize,
    /// The files that changed only on the remote machine, and so were not replaced.
    pub kept: Vec<OsString>,
    /// The old and new name of each remote file that was renamed so that it would not be lost.
    pub backups: Vec<(OsString, OsString)>,
}
