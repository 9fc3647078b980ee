//! Lists the files that `--sync` copies, each with the metadata that shows whether it has changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::probe::imports::repository;

/// How many unreadable files an error names.
const MAX_CAUSES: usize = 5;

/// Entries by their relative names. A directory sorts before its contents.
pub type Manifest = BTreeMap<OsString, Entry>;

/// One file, directory or symbolic link of the project.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub state: FileState,
    /// The permission bits. A new directory gets them in the copy.
    pub mode: u32,
    /// Whether it is listed only because this launch needs it, such as a `build/app` that Git
    /// ignores.
    pub is_extra: bool,
}

/// Two equal states are taken to mean the same content. The history file of each remote copy stores
/// this type, so its JSON form must not change.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileState {
    Directory,
    Link(OsString),
    File { size: u64, mode: u32, modified: (i64, i64) },
}

impl FileState {
    /// `None` if the file cannot be examined, or if it is a socket, a pipe or a device.
    pub fn of(path: &Path) -> Option<Self> {
        Self::from_metadata(path, &path.symlink_metadata().ok()?)
    }

    fn from_metadata(path: &Path, file: &Metadata) -> Option<Self> {
        if file.is_symlink() {
            return Some(Self::Link(fs::read_link(path).ok()?.into()));
        }
        let modified = (file.mtime(), file.mtime_nsec());
        let regular = Self::File { size: file.len(), mode: file.mode() & 0o777, modified };
        file.is_file().then_some(regular).or(file.is_dir().then_some(Self::Directory))
    }
}

/// Lists what is not ignored under `root`, and then `required`: pairs of a local path and its name
/// in the copy. Fails if any of that cannot be read, because the copy would be incomplete.
pub fn build(root: &Path, required: &[(&Path, PathBuf)]) -> Result<Manifest> {
    let mut builder = Builder::default();
    // As in Git, ignore rules from above the repository do not apply.
    let is_in_repository = repository(root).is_some();
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).parents(is_in_repository).require_git(is_in_repository);
    for found in walk.filter_entry(|entry| entry.file_name() != ".git").build() {
        match found {
            Ok(found) => {
                let path = found.path();
                let name = path.strip_prefix(root).unwrap_or(path);
                builder.add(path, name, path.symlink_metadata(), false);
            }
            Err(error) => builder.add_walk_error(&error),
        }
    }
    for (path, name) in required {
        builder.add_required(path, name, path.starts_with(root));
    }
    if builder.unreadable.is_empty() {
        return Ok(builder.manifest);
    }
    let unreadable = builder.unreadable.iter().take(MAX_CAUSES);
    Err(Error::new("cannot read all of the project, so --sync cannot copy it")
        .causes(unreadable.map(|(path, kind)| format!("{}: {kind}", path.display())))
        .hint(format!("make that readable, or list it in {}", root.join(".ignore").display())))
}

#[derive(Default)]
struct Builder {
    manifest: Manifest,
    unreadable: BTreeMap<PathBuf, io::ErrorKind>,
}

impl Builder {
    /// Adds a file and its parent directories. A link in the project that points into or below its
    /// own directory, such as `libfoo.so.1`, stays a link, and its target is added too. Any other
    /// link is copied as the file that it points to, because that file may not be in the copy.
    fn add_required(&mut self, path: &Path, name: &Path, is_in_project: bool) {
        for (path, name) in path.ancestors().zip(name.ancestors()).skip(1) {
            self.add(path, name, path.metadata(), true);
        }
        match target_below(path).filter(|_| is_in_project) {
            Some(target) => {
                self.add(path, name, path.symlink_metadata(), true);
                self.add_required(
                    &path.with_file_name(&target),
                    &name.with_file_name(&target),
                    true,
                );
            }
            None => self.add(path, name, path.metadata(), true),
        }
    }

    fn add(&mut self, path: &Path, name: &Path, file: io::Result<Metadata>, is_required: bool) {
        let readable = file.and_then(|file| {
            if file.is_file() {
                access(path, Access::READ_OK)?;
            }
            Ok(file)
        });
        let file = match readable {
            Ok(file) => file,
            Err(error) => return self.add_error(path, &error),
        };
        let name = name.as_os_str();
        if let Some(state) = FileState::from_metadata(path, &file).filter(|_| !name.is_empty()) {
            let is_extra = is_required && self.manifest.get(name).is_none_or(|it| it.is_extra);
            self.manifest.insert(name.into(), Entry { state, mode: file.mode() & 0o777, is_extra });
        }
    }

    /// Records only I/O errors. The others are syntax errors in an ignore file, and Git skips such
    /// lines too.
    fn add_walk_error(&mut self, error: &ignore::Error) {
        match (error, error.io_error()) {
            (ignore::Error::WithDepth { err, .. }, _) => self.add_walk_error(err),
            (ignore::Error::WithPath { path, .. }, Some(cause)) => self.add_error(path, cause),
            (_, Some(cause)) => self.add_error("one of its directories".as_ref(), cause),
            (_, None) => {}
        }
    }

    fn add_error(&mut self, path: &Path, error: &io::Error) {
        // A file that was deleted a moment ago is no longer part of the project.
        if error.kind() != io::ErrorKind::NotFound {
            self.unreadable.insert(path.into(), error.kind());
        }
    }
}

/// The target of a link that points into its own directory, or into a real directory below that.
fn target_below(link: &Path) -> Option<PathBuf> {
    let target = fs::read_link(link).ok()?;
    let directory = link.with_file_name(&target).parent()?.to_owned();
    let is_below = target.components().all(|it| matches!(it, Component::Normal(_)));
    (is_below && link.exists() && directory.canonicalize().ok()? == directory).then_some(target)
}
