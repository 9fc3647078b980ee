//! Creates the directories, files, links and scripts that a job expects in its box.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use crate::config::Variable;
use crate::error::{Context, Result};
use crate::protocol::Setup;

pub const SHELL: &str = "/bin/sh";

pub fn create(setup: &Setup) -> Result<()> {
    let failure = |path: &OsStr| format!("cannot create {}", path.display());
    for directory in &setup.directories {
        fs::create_dir_all(directory).context(failure(directory))?;
    }
    for (file, text) in &setup.files {
        fs::write(file, text).context(failure(file))?;
    }
    for (script, text) in &setup.scripts {
        write_script(script.as_ref(), text.as_bytes()).context(failure(script))?;
    }
    for (link, target) in &setup.links {
        symlink(target, link).context(failure(link))?;
    }
    for (script, tool) in &setup.launchers {
        write_launcher(script.as_ref(), tool.as_ref()).context(failure(script))?;
    }
    Ok(())
}

/// Writes a script that starts `tool`. A symbolic link is not enough: NVIDIA's cuda-gdb looks for
/// its binaries beside the path that it was started by. So a link is used only in an image that has
/// no shell to run the script.
fn write_launcher(script: &Path, tool: &Path) -> io::Result<()> {
    if !Path::new(SHELL).exists() {
        return symlink(tool, script);
    }
    let tool = shlex::bytes::try_quote(tool.as_os_str().as_bytes()).map_err(io::Error::other)?;
    // In a devcontainer, VS Code sets these variables for whatever it starts.
    let start = format!("#!/bin/sh\nunset {}\nexec ", Variable::DISPLAY.join(" "));
    write_script(script, &[start.as_bytes(), &tool, b" \"$@\"\n"].concat())
}

pub(super) fn write_script(script: &Path, text: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create_new(true).mode(0o755).open(script)?.write_all(text)
}
