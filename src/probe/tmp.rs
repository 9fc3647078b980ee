//! The host's `/tmp`: which of its entries a path leads through, and what debuggers left there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use super::{display, user};
use crate::sys::fs::entries;

pub const TMP: &str = "/tmp";
/// cuda-gdb's own directory there.
pub const DEBUGGERS: &str = "cuda-dbg";
/// The home of a box on an image, where what a program writes is kept.
pub const HOME: &str = "/tmp/home";

/// Where `/tmp` leads. Some clusters make it a link to a scratch disk.
pub fn real() -> &'static Path {
    static REAL: OnceLock<PathBuf> = OnceLock::new();
    REAL.get_or_init(|| Path::new(TMP).canonicalize().unwrap_or_else(|_| TMP.into()))
}

/// What stands at a name directly under `/tmp`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Missing,
    Directory,
    File,
    Link(PathBuf),
    /// Debugger litter, a display or cudabox's own files: what a box exists to leave out.
    Unwanted,
}

impl Entry {
    fn probe(name: &OsStr) -> Self {
        let path = Path::new(TMP).join(name);
        let ours = *name == *format!("cudabox-{}", user::uid());
        if ours || name == DEBUGGERS || is_litter(&path) || path == Path::new(display::X_SOCKETS) {
            return Self::Unwanted;
        }
        match path.symlink_metadata() {
            Ok(file) if file.is_dir() => Self::Directory,
            Ok(_) => fs::read_link(&path).map_or(Self::File, Self::Link),
            Err(_) => Self::Missing,
        }
    }
}

pub type Survey = BTreeMap<OsString, Entry>;

/// The entries that these absolute paths lead through.
pub fn survey(paths: impl IntoIterator<Item = PathBuf>) -> Survey {
    let paths = BTreeSet::from_iter(paths);
    let names: BTreeSet<_> = paths.iter().flat_map(|path| trail(path)).collect();
    names.into_iter().map(|name| (name.clone(), Entry::probe(&name))).collect()
}

/// The names directly under `/tmp` that a path leads through, links included.
fn trail(path: &Path) -> BTreeSet<OsString> {
    const MOST_LINKS: usize = 40;
    let mut names = BTreeSet::new();
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        match walk_to_first_link(&path, &mut names) {
            Some(rest) => path = rest,
            None => break,
        }
    }
    names
}

/// Returns the path with its first link replaced by that link's target.
fn walk_to_first_link(path: &Path, names: &mut BTreeSet<OsString>) -> Option<PathBuf> {
    let mut here = PathBuf::from("/");
    let mut components = path.components();
    while let Some(component) = components.next() {
        match component {
            Component::ParentDir => drop(here.pop()),
            Component::Normal(name) => {
                if here == real() {
                    names.insert(name.to_owned());
                }
                if let Ok(target) = fs::read_link(here.join(name)) {
                    return Some(here.join(target).join(components.as_path()));
                }
                here.push(name);
            }
            _ => {}
        }
    }
    None
}

/// The user's own entries, newest first.
pub fn own_entries() -> impl Iterator<Item = PathBuf> {
    let dated = entries(TMP).into_iter().filter_map(|path| {
        let file = path.symlink_metadata().ok().filter(|file| file.uid() == user::uid())?;
        Some((file.ctime(), path))
    });
    BTreeSet::from_iter(dated).into_iter().rev().map(|(_, path)| path)
}

/// Whether a top-level entry is all cuda-gdb's: `cuda-dbg/PID`, or `PID/sessionN/` with the driver's
/// debug agent. A user's `2024/session1/notes` is not.
pub fn is_litter(path: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().as_bytes().to_owned();
    let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let is_session = |session: &PathBuf| {
        name(session).strip_prefix(b"session").is_some_and(is_number)
            && session.is_dir()
            && entries(session).iter().all(|file| name(file).starts_with(b"NvDebugAgent"))
    };
    let is_agent_directory = || {
        let sessions = entries(path);
        !sessions.is_empty() && sessions.iter().all(is_session)
    };
    let is_debuggers =
        |entry: &PathBuf| is_number(&name(entry)) || name(entry).starts_with(b"cuda-gdb");
    match name(path) == DEBUGGERS.as_bytes() {
        true => path.is_dir() && entries(path).iter().all(is_debuggers),
        false => is_number(&name(path)) && is_agent_directory(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_debuggers_own_files_are_litter() {
        let root = tempfile::tempdir().unwrap();
        for (file, litter) in [
            ("cuda-dbg/1/session1/anything", true),
            ("cuda-dbg/notes.txt", false),
            ("4242/session1/NvDebugAgent", true),
            ("2024/session1/notes.txt", false),
            ("2025/session1", false),
            ("7/results.csv", false),
            ("run/session1/NvDebugAgent", false),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
            let top = root.path().join(file.split('/').next().unwrap());
            assert_eq!(is_litter(&top), litter, "{file}");
        }
    }

    #[test]
    fn a_trail_names_top_level_entries_only() {
        let names = |path: &str| Vec::from_iter(trail(Path::new(path)));
        assert_eq!(names("/tmp/no-such-a/b/c"), ["no-such-a"]);
        assert_eq!(names("/usr/../tmp//no-such-a/../no-such-b"), ["no-such-a", "no-such-b"]);
        assert!(names("/tmp").is_empty());
        assert!(names("/var/tmp/no-such-a").is_empty());
    }
}
