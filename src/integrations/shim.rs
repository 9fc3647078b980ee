//! The script that stands in for cuda-gdb.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::fs::{Access, access};

use crate::error::{Context, Error, Result};
use crate::host;

const START: &str = "#!/bin/sh\n# Stands in for cuda-gdb, and runs the real one in a cudabox.\n";
const END: &[u8] = b" shim -- \"$@\"\n";

/// Returns its path. An earlier shim is brought up to date; anyone's own lines are left alone.
pub fn write(directory: Option<PathBuf>) -> Result<PathBuf> {
    let usual = || Some(dirs::data_dir()?.join("cudabox/bin"));
    let directory = directory
        .or_else(usual)
        .ok_or_else(|| Error::new("you have no home directory").hint("add --dir D"))?;
    let path = directory.join("cuda-gdb");
    let cudabox = host::own_program()?;
    let cudabox = shlex::bytes::try_quote(cudabox.as_os_str().as_bytes())
        .context("cannot quote cudabox's path")?;
    let command = [b"exec ", &*cudabox, END].concat();
    let old = path.is_file().then(|| fs::read(&path).ok()).flatten().unwrap_or_default();
    let rest = old.strip_prefix(START.as_bytes()).unwrap_or_default();
    let is_current = memchr::memmem::find(rest, &command).is_some();
    let is_unedited = rest.starts_with(b"exec ") && rest.ends_with(END);
    if path.symlink_metadata().is_ok() && !is_current && !is_unedited {
        return Err(Error::new(format!("{} exists, and is not cudabox's shim", path.display()))
            .hint("move it away, or choose another directory with `cudabox init shim --dir D`"));
    }
    if !is_current {
        super::replace(&path, &[START.as_bytes(), &command].concat(), 0o755)?;
    }
    if access(&path, Access::EXEC_OK).is_err() {
        let runnable = fs::set_permissions(&path, fs::Permissions::from_mode(0o755));
        runnable.context(format!("cannot make {} executable", path.display()))?;
    }
    Ok(path)
}
