//! Moves the outputs that a command made in its private `/tmp` to their paths on the host.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::errand::die_with_us;
use super::leftovers::remove_tree;
use crate::error::Error;
use crate::plan::{SessionPaths, TmpPlan};
use crate::probe::tmp::TMP;
use crate::ui::Ui;

/// In a session's directory, a link to where an output is being copied.
const STAGING: &str = "staging";

/// `session` is the directory of a box that is dead.
pub(super) fn deliver(session: &Path, plan: &TmpPlan, ui: Ui) {
    let tmp = session.join(SessionPaths::TMP);
    let was_made = |name: &&OsString| tmp.join(name).symlink_metadata().is_ok();
    for name in plan.outputs.iter().filter(was_made) {
        if let Err(error) = move_without_overwriting(session, name) {
            let place = Path::new(TMP).join(name);
            let why = Error::new(format!("not moved to {}", place.display())).because(&error);
            ui.notice(why.summary());
        }
    }
    if let Some(name) = plan.cache.as_ref().filter(was_made)
        && move_without_overwriting(session, name).is_err()
    {
        let _ = remove_tree(&tmp.join(name));
    }
}

/// Removes a copy that was left unfinished. Its original is still in the session's `/tmp`.
pub(super) fn withdraw(session: &Path) {
    if let Ok(staging) = fs::read_link(session.join(STAGING)) {
        let _ = remove_tree(&staging);
        let _ = fs::remove_file(session.join(STAGING));
    }
}

fn move_without_overwriting(session: &Path, name: &OsStr) -> io::Result<()> {
    let (from, to) = (session.join(SessionPaths::TMP).join(name), Path::new(TMP).join(name));
    if to.symlink_metadata().is_ok() {
        return Err(rustix::io::Errno::EXIST.into());
    }
    match rename(&from, &to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    // Copied beside its place first, so that it appears whole or not at all.
    let staging = tempfile::Builder::new().prefix(".cudabox").tempdir_in(TMP)?;
    symlink(staging.path(), session.join(STAGING))?;
    let staged = staging.path().join("copy");
    let moved = copy(&from, &staged).and_then(|()| rename(&staged, &to));
    withdraw(session);
    moved.and_then(|()| remove_tree(&from))
}

/// A directory can change its parent only while it is writable.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let file = from.symlink_metadata()?;
    let is_locked = file.is_dir() && file.mode() & 0o200 == 0;
    if is_locked {
        fs::set_permissions(from, Permissions::from_mode(file.mode() | 0o200))?;
    }
    let renamed = renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE);
    if is_locked {
        fs::set_permissions(if renamed.is_ok() { to } else { from }, file.permissions())?;
    }
    Ok(renamed?)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let copied = die_with_us(Command::new("cp").args(["-a", "--"]).args([from, to])).output()?;
    match copied.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&copied.stderr).trim())),
    }
}
