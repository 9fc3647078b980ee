//! What a dead box left in its `/tmp`: outputs to deliver, files to keep, and litter.

use std::fmt;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use indicatif::HumanBytes;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use walkdir::WalkDir;

use crate::error::{Context, Error, Result};
use crate::host::entries;
use crate::host::tmp::{TMP, is_litter};
use crate::plan::TmpPlan;
use crate::ui::{Ui, counted};

/// The files under a directory.
pub struct Files {
    directory: PathBuf,
    count: usize,
    bytes: u64,
}

impl Files {
    pub(super) fn measure(directory: PathBuf) -> Self {
        let (mut count, mut bytes) = (0, 0);
        for entry in WalkDir::new(&directory) {
            match entry.and_then(|entry| entry.metadata()) {
                Ok(file) if file.is_file() || file.is_symlink() => {
                    count += 1;
                    bytes += file.len();
                }
                Ok(_) => {}
                // What cannot be read may hold anything.
                Err(_) => count += 1,
            }
        }
        Self { directory, count, bytes }
    }

    pub fn remove(&self) -> Result<()> {
        remove_tree(&self.directory).context(format!("cannot remove {}", self.directory.display()))
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (files, size) = (counted(self.count, "file"), HumanBytes(self.bytes));
        write!(f, "{files} ({size}) in {}", self.directory.display())
    }
}

/// Moves each output that the command made to its path on the host.
pub(super) fn deliver(tmp: &Path, plan: &TmpPlan, ui: Ui) {
    let was_made = |name: &&std::ffi::OsString| tmp.join(name).symlink_metadata().is_ok();
    for name in plan.outputs.iter().filter(was_made) {
        let place = Path::new(TMP).join(name);
        if let Err(error) = move_without_overwriting(&tmp.join(name), &place) {
            let why = Error::new(format!("not moved to {}", place.display())).because(&error);
            ui.notice(why.summary());
        }
    }
    if let Some(name) = plan.cache.as_ref().filter(was_made)
        && move_without_overwriting(&tmp.join(name), &Path::new(TMP).join(name)).is_err()
    {
        let _ = remove_tree(&tmp.join(name));
    }
}

fn move_without_overwriting(from: &Path, to: &Path) -> io::Result<()> {
    let rename = |from| Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?);
    if to.symlink_metadata().is_ok() {
        return Err(rustix::io::Errno::EXIST.into());
    }
    match rename(from) {
        Err::<(), io::Error>(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    // Copied beside its place first, so that it appears whole or not at all.
    let staging = tempfile::Builder::new().prefix(".cudabox").tempdir_in(TMP)?;
    let copy = staging.path().join("copy");
    let copied = Command::new("cp").args(["-a", "--"]).args([from, &copy]).output()?;
    if !copied.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&copied.stderr).trim()));
    }
    rename(&copy)?;
    remove_tree(from)
}

/// Removes debugger litter and mount stubs. True if anything of the user's remains.
pub(super) fn prune(tmp: &Path) -> bool {
    for path in entries(tmp).iter().filter(|path| is_litter(path) || is_stub(path)) {
        let _ = remove_tree(path);
    }
    tmp.exists() && Files::measure(tmp.to_owned()).count > 0
}

fn is_stub(path: &Path) -> bool {
    let on_host = Path::new(TMP).join(path.file_name().unwrap_or_default());
    match path.symlink_metadata() {
        Ok(file) if file.is_symlink() => fs::read_link(path).ok() == fs::read_link(on_host).ok(),
        // Removing a directory succeeds only if it is empty.
        Ok(file) if file.mode() & 0o777 == 0 && file.is_dir() => fs::remove_dir(path).is_ok(),
        Ok(file) => file.mode() & 0o777 == 0 && file.len() == 0,
        Err(_) => false,
    }
}

/// Removes a file or a tree, read-only directories included.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    entries(path).iter().try_for_each(|entry| remove_tree(entry))?;
    fs::remove_dir(path)
}
