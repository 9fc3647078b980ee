//! Makes the directories, links and scripts that a job expects in its box.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use crate::error::{Context, Result};
use crate::protocol::Job;

pub const SHELL: &str = "/bin/sh";

pub fn furnish(job: &Job) -> Result<()> {
    let failure = |path: &std::ffi::OsStr| format!("cannot make {}", path.display());
    for directory in &job.directories {
        fs::create_dir_all(directory).context(failure(directory))?;
    }
    for (link, target) in &job.links {
        symlink(target, link).context(failure(link))?;
    }
    for (script, tool) in &job.launchers {
        write_launcher(script.as_ref(), tool.as_ref()).context(failure(script))?;
    }
    Ok(())
}

/// A link is second best: NVIDIA's cuda-gdb is a script that looks beside its own name.
fn write_launcher(script: &Path, tool: &Path) -> io::Result<()> {
    if !Path::new(SHELL).exists() {
        return symlink(tool, script);
    }
    let tool = shlex::bytes::try_quote(tool.as_os_str().as_bytes()).map_err(io::Error::other)?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o755).open(script)?;
    file.write_all(&[b"#!/bin/sh\nexec ", &*tool, b" \"$@\"\n"].concat())
}
