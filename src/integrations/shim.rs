//! The script that stands in for cuda-gdb.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::error::{Context, Error, Result};
use crate::host;

const START: &str = "#!/bin/sh\n# Stands in for cuda-gdb, and runs the real one in a cudabox.\n";

/// Returns its path. An earlier shim is brought up to date; any other file is left alone.
pub fn write(directory: Option<PathBuf>) -> Result<PathBuf> {
    let usual = || Some(dirs::data_dir()?.join("cudabox/bin"));
    let directory = directory
        .or_else(usual)
        .ok_or_else(|| Error::new("you have no home directory").hint("add --dir D"))?;
    let path = directory.join("cuda-gdb");
    let is_ours =
        path.is_file() && fs::read(&path).is_ok_and(|old| old.starts_with(START.as_bytes()));
    if path.symlink_metadata().is_ok() && !is_ours {
        return Err(Error::new(format!("{} exists, and is not cudabox's shim", path.display()))
            .hint("choose another directory with `cudabox init shim --dir D`"));
    }
    let cudabox = host::own_program()?;
    let cudabox = shlex::bytes::try_quote(cudabox.as_os_str().as_bytes())
        .context("cannot quote cudabox's path")?;
    let script = [START.as_bytes(), b"exec ", &cudabox, b" shim -- \"$@\"\n"].concat();
    super::replace(&path, &script, 0o755).map(|()| path)
}
