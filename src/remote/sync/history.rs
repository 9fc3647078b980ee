//! Stores the state that each file had when it was last synced, in `COPY.json` beside the project's
//! copy on the remote machine.
//!
//! This is how cudabox knows on which machine a file has changed. Comparing the local and remote
//! modification times is not enough: a restored backup is older than the file that it must replace.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::manifest::FileState;
use crate::error::{Context, Result};

/// The last sync of each file, by the file's relative name. A directory sorts before its contents.
pub type History = BTreeMap<OsString, LastSync>;

/// Every release must be able to read this, so its JSON keys are fixed.
#[derive(Serialize, Deserialize)]
pub struct LastSync {
    #[serde(rename = "near")]
    pub local: FileState,
    /// This can differ from `local`, since a file system may store less precise times.
    #[serde(rename = "far")]
    pub remote: FileState,
    /// Whether only one launch needed the file. Such a file may be missing from a later manifest
    /// although the user has not deleted it.
    #[serde(default)]
    pub is_extra: bool,
}

/// A missing or damaged file gives an empty history. That is safe: no file is then discarded.
pub fn load(copy: &Path) -> History {
    let json = fs::read(copy.with_added_extension("json")).unwrap_or_default();
    History::from_iter(serde_json::from_slice::<Vec<_>>(&json).unwrap_or_default())
}

pub fn save(copy: &Path, history: &History) -> Result<()> {
    // A list of pairs, because a JSON key cannot hold every file name.
    let json = serde_json::to_vec(&Vec::from_iter(history)).context("cannot write JSON")?;
    crate::sys::fs::replace(&copy.with_added_extension("json"), &json, 0o600)
}
