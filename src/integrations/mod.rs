//! Other tools that open a box: devcontainers, editors and SSH.

pub mod devcontainer;
pub mod shim;
pub mod ssh;
pub mod vscode;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Access, access};

use crate::error::{Context, Result};

/// Writes a file whole or not at all. One that is there already keeps its mode, and a symbolic
/// link stays one.
fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut path = path.to_owned();
        if path.symlink_metadata().is_ok() {
            path = path.canonicalize()?;
            access(&path, Access::WRITE_OK)?;
        }
        let directory = path.parent().unwrap_or(&path);
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        let permissions = path.metadata().map(|old| old.permissions());
        fs::set_permissions(&file, permissions.unwrap_or(fs::Permissions::from_mode(mode)))?;
        Ok(file.persist(&path).map(drop)?)
    };
    write().context(format!("cannot write {}", path.display())).map_err(|error| {
        error.hint(
            "check that you may write it and its directory, and that any link leads somewhere",
        )
    })
}
