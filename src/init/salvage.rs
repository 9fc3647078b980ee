//! Saves files that would end with the box, by moving them into its `/tmp`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::error::{Context, Error, Result};
use crate::protocol::Job;

const PLACE: &str = "/tmp/dev-shm";

/// Nothing else in the box may be running.
pub fn salvage(job: &Job) -> Result<()> {
    for path in job.salvage.iter().filter(|path| Path::new(path).symlink_metadata().is_ok()) {
        let failure = format!("cannot keep {}", path.display());
        fs::create_dir_all(PLACE).context(&failure)?;
        let moved = Command::new("mv")
            .arg(path)
            .arg(PLACE)
            .envs(&job.environment)
            .output()
            .context(&failure)?;
        if !moved.status.success() {
            return Err(Error::new(failure)
                .cause(String::from_utf8_lossy(&moved.stderr).trim())
                .hint("next time, make a directory for it on the host, and --mount that"));
        }
    }
    Ok(())
}
