//! After a box has ended, keeps the files that the program wrote, and removes the other files.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use indicatif::HumanBytes;
use walkdir::WalkDir;

use crate::error::{Context, Result};
use crate::plan::{LINKED_ENTRIES, SessionPaths};
use crate::probe::tmp::{TMP, is_debugger_leftover};
use crate::probe::user;
use crate::sys::fs::{entries, file_name, remove_tree};
use crate::text::counted;
use crate::ui::Ui;

/// The `whose` of [`keep`] for a session that this process has run.
pub(super) const THIS_SESSION: &str = "this session";

/// One entry of the `kept` directory in the store (the user's private directory of sessions).
///
/// It is a directory, or a link to a session's `TMPDIR`. A `TMPDIR` is not moved, because it may
/// be on another disk, and because the program may have printed paths in it.
pub struct KeptFiles {
    entry: PathBuf,
    /// Where the files are.
    directory: PathBuf,
    count: usize,
    bytes: u64,
}

impl KeptFiles {
    pub(super) fn measure(entry: PathBuf) -> Self {
        let directory = directory_of(&entry);
        let (mut count, mut bytes) = (0, 0);
        for found in WalkDir::new(&directory).follow_root_links(false).min_depth(1) {
            match found.and_then(|found| found.metadata()) {
                Ok(file) if file.is_file() || file.is_symlink() => {
                    count += 1;
                    bytes += file.len();
                }
                Ok(_) => {}
                // A directory that cannot be read may hold files, so it counts as one.
                Err(_) => count += 1,
            }
        }
        Self { entry, directory, count, bytes }
    }

    pub fn remove(&self) -> Result<()> {
        remove_tree(&self.directory)
            .context(format!("cannot remove {}", self.directory.display()))?;
        let _ = fs::remove_file(&self.entry);
        Ok(())
    }
}

impl fmt::Display for KeptFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (files, size) = (counted(self.count, "file"), HumanBytes(self.bytes));
        write!(f, "{files} ({size}) in {}", self.directory.display())
    }
}

pub(super) struct Kept {
    /// Where the session's artifacts are now, if it has any.
    pub artifacts: Option<PathBuf>,
    /// False if some files could not be moved out of the session's directory.
    pub is_complete: bool,
}

/// Moves the program's files from a session's directory to `kept`, and says where they are.
pub(super) fn keep(
    session: &Path,
    kept: &Path,
    skipped: Option<&str>,
    whose: &str,
    ui: Ui,
) -> Kept {
    let mut result = Kept { artifacts: None, is_complete: true };
    for (name, suffix, description) in [
        (SessionPaths::TMP, "", "the /tmp"),
        (SessionPaths::TMPDIR, ".tmpdir", "the TMPDIR"),
        (SessionPaths::IMAGE, ".image", "the container"),
        (SessionPaths::ARTIFACTS, ".artifacts", "the artifacts"),
    ] {
        let entry = session.join(name);
        if skipped == Some(name) || entry.symlink_metadata().is_err() {
            continue;
        }
        let directory = directory_of(&entry);
        if [SessionPaths::TMP, SessionPaths::TMPDIR].contains(&name) && !directory.is_symlink() {
            remove_own_files(&directory);
        }
        if name == SessionPaths::ARTIFACTS && whose != THIS_SESSION {
            let hidden = entries(&entry).into_iter().filter(|it| file_name(it).starts_with('.'));
            hidden.for_each(|file| drop(fs::remove_file(file)));
        }
        let mut files = KeptFiles::measure(entry);
        if files.count == 0 {
            let _ = files.remove();
            continue;
        }
        let mut kept_name = OsString::from(session.file_name().unwrap_or_default());
        kept_name.push(suffix);
        let destination = kept.join(kept_name);
        if fs::create_dir_all(kept).and_then(|()| fs::rename(&files.entry, &destination)).is_err() {
            result.is_complete = false;
        } else if files.directory == files.entry {
            files.directory = destination;
        }
        if name == SessionPaths::ARTIFACTS {
            result.artifacts = Some(files.directory.clone());
            // The verb that ran the session reads these files, and says what the user needs to know.
            if whose == THIS_SESSION {
                continue;
            }
        }
        ui.notice(format!("kept from {description} of {whose}: {files}"));
    }
    result
}

/// Follows a link to a session's `TMPDIR`, unless that directory is no longer the user's: it may
/// have been deleted, and another user may have taken its name.
fn directory_of(entry: &Path) -> PathBuf {
    let is_own =
        |it: &PathBuf| it.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user::uid());
    fs::read_link(entry).ok().filter(is_own).unwrap_or_else(|| entry.into())
}

/// Removes what cudabox and cuda-gdb have put in a temporary directory.
fn remove_own_files(directory: &Path) {
    for path in entries(directory).iter().filter(|it| is_debugger_leftover(it) || is_own_link(it)) {
        let _ = remove_tree(path);
    }
    // A directory with no permissions cannot be entered, so the walk reports it as an error.
    let paths = WalkDir::new(directory).min_depth(1).into_iter().filter_map(|found| {
        found.map_or_else(|error| error.path().map(Into::into), |found| Some(found.into_path()))
    });
    for path in paths.filter(|path: &PathBuf| is_mount_point(path)).collect::<Vec<_>>() {
        // Removing a directory succeeds only if it is empty.
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
    }
}

/// Whether this is a link to one of the profiler's locks on the host, or a copy of a link in the
/// host's `/tmp`.
fn is_own_link(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    fs::read_link(path).is_ok_and(|target| {
        (LINKED_ENTRIES.iter().any(|it| name == *it) && target.ends_with(name))
            || fs::read_link(Path::new(TMP).join(name)).is_ok_and(|on_host| on_host == target)
    })
}

/// cudabox creates each mount point empty and with no permissions, so that it can be recognised.
fn is_mount_point(path: &Path) -> bool {
    let file = path.symlink_metadata();
    file.is_ok_and(|file| file.mode() & 0o777 == 0 && (file.is_dir() || file.len() == 0))
}
