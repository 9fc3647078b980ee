//! Writes the shim: a script named `cuda-gdb` that an editor runs, and that starts cudabox.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::fs::{Access, access};
use shlex::bytes::try_quote;

use crate::error::{Context, Error, Result};

// Users have shims with this text on disk, and cudabox recognises a shim by it. Do not change it.
const START: &str = "#!/bin/sh\n# Stands in for cuda-gdb, and runs the real one in a cudabox.\n";
const VERB: &[u8] = b" shim -- ";
const END: &[u8] = b"\"$@\"\n";

/// Writes the shim and returns its path. An older shim is updated, unless the user has edited it.
pub fn write(directory: Option<PathBuf>) -> Result<PathBuf> {
    let default = || Some(dirs::data_dir()?.join("cudabox/bin"));
    let directory = directory
        .or_else(default)
        .ok_or_else(|| Error::new("you have no home directory").hint("set HOME"))?;
    let path = directory.join("cuda-gdb");
    let cudabox = crate::sys::fs::own_program()?;
    let quoted =
        try_quote(cudabox.as_os_str().as_bytes()).context("cannot quote cudabox's path")?;
    let old = path.is_file().then(|| fs::read(&path).ok()).flatten().unwrap_or_default();
    let body = old.strip_prefix(START.as_bytes());
    let call = [b" ", &*quoted, VERB].concat();
    match body {
        // The shim already runs this cudabox, so it stays as it is, even if it was edited.
        Some(body) if memchr::memmem::find(body, &call).is_some() => {}
        Some(body) if !is_unedited(body) => {
            let problem = "has been edited, and does not run this cudabox";
            return Err(Error::new(format!("{} {problem}", path.display())).hint(format!(
                "change it to run {}, or remove it and try again",
                cudabox.display()
            )));
        }
        None if path.symlink_metadata().is_ok() => {
            let problem = "exists, and is not cudabox's shim";
            return Err(Error::new(format!("{} {problem}", path.display()))
                .hint("move it away, and try again"));
        }
        _ => {
            crate::sys::fs::replace(&path, &[START.as_bytes(), &body_for(&quoted)].concat(), 0o755)?
        }
    }
    if access(&path, Access::EXEC_OK).is_err() {
        let changed = fs::set_permissions(&path, fs::Permissions::from_mode(0o755));
        changed.context(format!("cannot make {} executable", path.display()))?;
    }
    Ok(path)
}

fn body_for(quoted: &[u8]) -> Vec<u8> {
    [b"exec ", quoted, VERB, END].concat()
}

/// Whether this is exactly the text that cudabox writes, with any path to cudabox.
fn is_unedited(body: &[u8]) -> bool {
    let program = shlex::bytes::split(body).and_then(|words| words.into_iter().nth(1));
    program.is_some_and(|program| try_quote(&program).is_ok_and(|it| body_for(&it) == body))
}
