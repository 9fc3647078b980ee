//! Lets the user enter the directories that an image keeps for its own user, such as a home with a
//! Python in it. A box runs as the host's user, who may not be able to enter them.
//!
//! Only a directory's owner can change that. So init asks the keeper to run [`open`] as that owner.
//! Only the container's own copy of the image is changed.

use std::fs::{self, Metadata, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::fs::{Access, Mode, OFlags, access};
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::probe::libraries::Environment;
use crate::probe::mounts;
use crate::protocol::OpenRequest;

const TIMEOUT: Duration = Duration::from_secs(15);
const READ_AND_ENTER: u32 = 0o055;
/// The kernel's limit on the links in one path.
const MAX_LINKS: usize = 40;

/// Returns once `program`, the mounts and the directories on `PATH` can be used.
pub fn ensure(environment: &Environment, program: &Path) -> Result<()> {
    let (deadline, mut requested) = (Instant::now() + TIMEOUT, None);
    for path in needed_paths(environment, program) {
        while is_denied(&path) {
            let closed = first_closed(&path, MAX_LINKS).filter(|_| Instant::now() < deadline);
            let (directory, state) = match closed {
                Some(closed) => closed,
                None if is_denied(&path) => return Err(denial(&path)),
                // The last directory was opened between the two looks at it.
                None => break,
            };
            if requested.replace(directory.clone()).as_ref() != Some(&directory) {
                let request = serde_json::to_string(&OpenRequest { owner: state.uid(), directory });
                let _ = io::stderr().write_all((request.unwrap_or_default() + "\n").as_bytes());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(())
}

/// Fails if the user cannot use the mounts, and all that `PATH` names.
pub fn check() -> Result<()> {
    let paths = needed_paths(&env::vars_os().collect(), "".as_ref());
    let Some(path) = paths.iter().find(|path| is_denied(path)) else { return Ok(()) };
    let other_way = first_closed(path, MAX_LINKS).map(|(_, state)| {
        format!(
            "or put --image-user={} in initializeCommand, and rebuild the container",
            state.uid()
        )
    });
    Err(denial(path).hints(other_way))
}

pub(super) fn denial(path: &Path) -> Error {
    Error::new(format!("only the image's own user may use {}", PathBuf::from_iter(path).display()))
        .cause("a box runs as you, so that the files that it writes are yours")
        .hint("add `RUN chmod -R o+rX DIRECTORY` to the image, for that installation")
}

/// A file that nobody may execute is not a program, so it does not count.
pub(super) fn is_denied(path: &Path) -> bool {
    access(path, Access::EXEC_OK) == Err(Errno::ACCESS)
        && path.metadata().map_or(true, |it| it.mode() & 0o111 != 0)
}

/// The directories on `PATH`, the programs to look for in them, and each closed directory that has
/// a mount in it. A search of `PATH` passes over a closed directory in silence.
fn needed_paths(environment: &Environment, program: &Path) -> Vec<PathBuf> {
    let search = environment.get(std::ffi::OsStr::new("PATH")).into_iter();
    let directories = search.flat_map(env::split_paths).filter(|it| it.is_absolute());
    let names = ["".as_ref(), "python3".as_ref(), "python".as_ref(), program];
    let above_mounts = mounts::mount_points().filter_map(|it| Some(it.parent()?.to_owned()));
    let closed = above_mounts.filter(|it| first_closed(it, MAX_LINKS).is_some());
    directories.flat_map(|it| names.map(|name| it.join(name))).chain(closed).collect()
}

/// Opens each directory on the way to `path`, or to the mounts and all that `PATH` names.
pub fn open(path: Option<&Path>) {
    let all = || needed_paths(&env::vars_os().collect(), "".as_ref());
    for path in path.map_or_else(all, |path| vec![path.into()]) {
        while let Some((directory, state)) = first_closed(&path, MAX_LINKS)
            && fs::set_permissions(
                &directory,
                Permissions::from_mode(state.mode() | READ_AND_ENTER),
            )
            .is_ok()
        {}
    }
}

/// The first of the image's directories on the way to `path` that is not open to everyone.
fn first_closed(path: &Path, links_left: usize) -> Option<(PathBuf, Metadata)> {
    for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let state = step.symlink_metadata().ok()?;
        if state.is_symlink() {
            let target = step.parent()?.join(step.read_link().ok()?);
            let rest = path.strip_prefix(step).ok()?;
            return first_closed(
                &target.components().chain(rest.components()).collect::<PathBuf>(),
                links_left.checked_sub(1)?,
            );
        }
        if state.is_dir() && state.mode() & READ_AND_ENTER != READ_AND_ENTER && is_images(step) {
            return Some((step.into(), state));
        }
    }
    None
}

/// Whatever is mounted belongs to the host, and is never changed. Comparing devices would not do:
/// with the storage driver vfs, the image is on one of the host's.
fn is_images(directory: &Path) -> bool {
    let mount_of = |path: &Path| {
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let details =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
        details.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned)
    };
    mount_of(directory).is_some_and(|mount| Some(mount) == mount_of("/".as_ref()))
}
