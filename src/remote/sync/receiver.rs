//! The remote end of the sync channel, the SSH channel on which `--sync` updates a project's copy.

use std::io;
use std::path::Path;

use super::copy::ProjectCopy;
use super::manifest::Manifest;
use super::messages::{FileRequest, SyncRequest, TransferEnded};
use super::rsync;
use crate::error::Result;
use crate::remote::protocol::{read_message, write_message};

/// Updates one copy of a project. This is the `box-sync` verb.
///
/// Errors go to the local machine, which prints them. Sending a message fails only if that machine
/// has disconnected.
pub fn serve_sync() -> Result<()> {
    let Some(SyncRequest { copy, entries }) = read_message(&mut io::stdin().lock()) else {
        return Ok(());
    };
    let mut copy = match open(copy.as_ref()) {
        Ok(copy) => copy,
        Err(error) => {
            let _ = write_message(io::stdout(), &Err::<FileRequest, _>(error));
            return Ok(());
        }
    };
    let manifest = Manifest::from_iter(entries);
    let request = copy.prepare(&manifest);
    let _ = write_message(io::stdout(), &request);
    // Even after an interruption, install the files that arrived, so they need not be sent again.
    read_message::<TransferEnded>(&mut io::stdin().lock());
    let installed = request.and_then(|request| copy.install(&manifest, &request.names));
    let (report, saved) = copy.close();
    let _ = write_message(io::stdout(), &installed.and(saved));
    let _ = write_message(io::stdout(), &report);
    Ok(())
}

fn open(copy: &Path) -> Result<ProjectCopy> {
    which::which("rsync").map_err(|_| rsync::missing("the remote machine"))?;
    ProjectCopy::open(copy)
}
