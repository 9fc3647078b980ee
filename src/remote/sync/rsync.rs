//! Runs `rsync` over the open SSH connection.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use crate::error::{Context, Error, Result};
use crate::remote::connection::{Connection, Tty};

/// rsync's exit status when a file was deleted during the transfer.
const FILE_VANISHED: i32 = 24;
/// How many lines of rsync's messages an error shows.
const MAX_CAUSES: usize = 5;

/// Sends the regular files `names` from the local directory `source` to the remote `destination`.
/// Where the remote directory `basis` has an older version of a file, only the changes are sent.
pub fn send(
    connection: &Connection,
    source: &Path,
    names: &[OsString],
    destination: &Path,
    basis: &Path,
) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    // The dot keeps a name that starts with # from being read as a comment.
    let lines = names.iter().flat_map(|name| [b"./", name.as_bytes(), b"\0"].concat());
    let list = tempfile::tempfile().and_then(|mut list| {
        list.write_all(&Vec::from_iter(lines))?;
        list.rewind().map(|()| list)
    });
    let list = list.context("cannot write a temporary file")?;
    let with_prefix =
        |prefix: &str, path: &Path| OsString::from_iter([prefix.as_ref(), path.as_os_str()]);

    let mut command = Command::new("rsync");
    command.args(["--perms", "--times", "--copy-links", "--protect-args"]);
    // cudabox has already chosen the files, so rsync must not skip any.
    command.args(["--from0", "--files-from=-", "--ignore-missing-args", "--ignore-times"]);
    // Staging directories must not get the permissions of read-only local directories.
    command.arg("--no-implied-dirs").arg(with_prefix("--copy-dest=", basis));
    command.arg("--rsh").arg(format!("ssh {}", connection.channel_options(Tty::None).join(" ")));
    // `cudabox:` is a dummy host name, because rsync could misread the real name. ssh reuses the
    // open connection whatever the name is.
    command.arg(source.join("")).arg(with_prefix("cudabox:", &destination.join("")));
    let output = match command.stdin(list).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(missing("this machine"));
        }
        output => output.context("cannot run rsync")?,
    };
    if matches!(output.status.code(), Some(0 | FILE_VANISHED)) {
        return Ok(());
    }
    Err(Error::new(format!("rsync failed ({})", output.status))
        .causes(String::from_utf8_lossy(&output.stderr).lines().take(MAX_CAUSES).map(Into::into))
        .hint("to leave a file out of the copy, list it in the project's .ignore"))
}

pub fn missing(machine: &str) -> Error {
    Error::new(format!("{machine} has no rsync")).hint(format!("install rsync on {machine}"))
}
