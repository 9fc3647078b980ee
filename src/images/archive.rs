//! Packs the files of an image build into a tar archive.

use std::fs::File;
use std::io::{self, Seek};

use crate::error::{Context, Result};
use crate::probe::storage;

/// Creates an archive, and calls `fill` to add the entries. The archive is an unnamed temporary
/// file, on the disk that holds the files of sessions.
pub fn create(fill: impl FnOnce(&mut tar::Builder<File>) -> io::Result<()>) -> Result<File> {
    let root = storage::store_root()?.path;
    let pack = || {
        let mut archive =
            tar::Builder::new(tempfile::tempfile_in(storage::nearest_existing(&root))?);
        archive.follow_symlinks(false);
        archive.sparse(false);
        // Omit owners and times, so that all checkouts of a project share the same cached layers.
        archive.mode(tar::HeaderMode::Deterministic);
        fill(&mut archive)?;
        let mut file = archive.into_inner()?;
        file.rewind().map(|()| file)
    };
    pack()
        .context("cannot pack the build's files")
        .map_err(|error| error.hint("check that you can read all of them"))
}
