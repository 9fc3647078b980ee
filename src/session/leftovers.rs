//! What a dead box left in its `/tmp`: files to keep, and litter.

use std::fmt;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use walkdir::WalkDir;

use crate::error::{Context, Result};
use crate::probe::tmp::{HOME, TMP, is_litter};
use crate::sys::fs::{entries, file_name};
use crate::text::counted;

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

/// Removes debugger litter and mount stubs. True if anything of the user's remains.
pub(super) fn prune(tmp: &Path) -> bool {
    for path in entries(tmp).iter().filter(|path| is_litter(path) || is_stub(path)) {
        let _ = remove_tree(path);
    }
    let home = WalkDir::new(tmp.join(file_name(HOME.as_ref()))).follow_root_links(false);
    let in_home = home.contents_first(true).into_iter();
    // A stub cannot be entered, and so is met as an error.
    let in_home = in_home.filter_map(|it| {
        it.map_or_else(|error| error.path().map(Into::into), |it| Some(it.into_path()))
    });
    for path in in_home.filter(|path: &PathBuf| !path.is_symlink() && is_stub(path)) {
        let _ = fs::remove_file(path);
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
