//! The host's `/tmp`: how a path reaches it, and which files in it are cuda-gdb's own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use crate::sys::fs::entries;

pub const TMP: &str = "/tmp";
/// The directory that cuda-gdb creates in a temporary directory.
pub const DEBUGGER_DIRECTORY: &str = "cuda-dbg";
/// The home directory of a box that runs an image.
pub const HOME: &str = "/tmp/home";

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// The real path of `/tmp`. Some clusters make it a link to a scratch disk.
pub fn real() -> &'static Path {
    static REAL: OnceLock<PathBuf> = OnceLock::new();
    REAL.get_or_init(|| Path::new(TMP).canonicalize().unwrap_or_else(|_| TMP.into()))
}

/// What exists at a name directly under `/tmp`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Missing,
    Directory,
    /// A regular file, a socket or a named pipe.
    File,
    /// A symbolic link, with its target.
    Link(PathBuf),
}

impl Entry {
    fn probe(path: &Path) -> Self {
        match path.symlink_metadata() {
            Ok(file) if file.is_dir() => Self::Directory,
            Ok(_) => fs::read_link(path).map_or(Self::File, Self::Link),
            Err(_) => Self::Missing,
        }
    }
}

/// How one path reaches `/tmp`, once its symbolic links are followed.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The entries directly under `/tmp` that the path passes through or ends at.
    pub entries: BTreeMap<OsString, Entry>,
    /// The path is `/tmp` itself.
    pub ends_at_tmp: bool,
    pub is_socket: bool,
}

/// The route of each of these absolute paths that reaches `/tmp`.
pub fn routes(paths: BTreeSet<&Path>) -> BTreeMap<PathBuf, Route> {
    let mut links = LinkCache::default();
    paths.into_iter().filter_map(|path| Some((path.into(), route(path, &mut links)?))).collect()
}

/// The target of each path that has been looked at, or `None` if it is not a link.
type LinkCache = HashMap<PathBuf, Option<PathBuf>>;

fn route(path: &Path, links: &mut LinkCache) -> Option<Route> {
    let (mut route, mut remaining) = (Route::default(), path.to_owned());
    for _ in 0..MAX_LINKS {
        match follow_first_link(&remaining, links, &mut route) {
            Some(rest) => remaining = rest,
            None => break,
        }
    }
    (route.ends_at_tmp || !route.entries.is_empty()).then(|| Route {
        is_socket: path.metadata().is_ok_and(|file| file.file_type().is_socket()),
        ..route
    })
}

/// Walks the path as far as its first link, and adds the entries of `/tmp` on the way to `route`.
/// Returns the path with that link replaced by its target, or `None` if the path has no link.
fn follow_first_link(path: &Path, links: &mut LinkCache, route: &mut Route) -> Option<PathBuf> {
    let mut here = PathBuf::from("/");
    let mut components = path.components();
    while let Some(component) = components.next() {
        match component {
            Component::ParentDir => drop(here.pop()),
            // A link such as /proc/self/fd/1 reaches its file even if a mount hides that file's
            // path.
            Component::Normal(_) if here == Path::new("/proc") => return None,
            Component::Normal(name) => {
                let next = here.join(name);
                if here == real() {
                    route.entries.insert(name.to_owned(), Entry::probe(&next));
                }
                let target = links.entry(next).or_insert_with_key(|it| fs::read_link(it).ok());
                if let Some(target) = target {
                    return Some(here.join(target).join(components.as_path()));
                }
                here.push(name);
            }
            _ => {}
        }
    }
    route.ends_at_tmp = here == real();
    None
}

/// Whether an entry of a temporary directory holds nothing except cuda-gdb's own files.
///
/// Those files are `cuda-dbg/PID`, and the driver's debug agent in `PID/sessionN`. A user's
/// `2024/session1/notes` does not count.
pub fn is_debugger_leftover(path: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().as_bytes().to_owned();
    let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let holds_only_agents = |session: &PathBuf| {
        name(session).strip_prefix(b"session").is_some_and(is_number)
            && session.is_dir()
            && entries(session).iter().all(|file| name(file).starts_with(b"NvDebugAgent"))
    };
    if name(path) == DEBUGGER_DIRECTORY.as_bytes() {
        let is_own = |it: &PathBuf| is_number(&name(it)) || name(it).starts_with(b"cuda-gdb");
        return path.is_dir() && entries(path).iter().all(is_own);
    }
    is_number(&name(path)) && {
        let sessions = entries(path);
        !sessions.is_empty() && sessions.iter().all(holds_only_agents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_debuggers_own_files_are_leftovers() {
        let root = tempfile::tempdir().unwrap();
        for (file, is_leftover) in [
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
            assert_eq!(is_debugger_leftover(&top), is_leftover, "{file}");
        }
    }

    #[test]
    fn a_route_lists_the_top_level_entries_that_a_path_passes_through() {
        let mut links = LinkCache::from([
            ("/no-such/link".into(), Some("../tmp/no-such-a".into())),
            ("/no-such/loop".into(), Some("loop".into())),
            ("/proc/self/fd/1".into(), Some("/tmp/no-such-a".into())),
        ]);
        for (path, expected) in [
            ("/tmp/no-such-a/b/c", Some((&["no-such-a"][..], false))),
            ("/usr/../tmp//no-such-a/../no-such-b", Some((&["no-such-a", "no-such-b"], false))),
            ("/no-such/link/file", Some((&["no-such-a"], false))),
            ("/no-such/link/..", Some((&["no-such-a"], true))),
            ("/tmp/", Some((&[], true))),
            ("/var/tmp/no-such-a", None),
            ("/no-such/loop", None),
            ("/proc/self/fd/1", None),
        ] {
            let found = route(path.as_ref(), &mut links);
            let found = found.map(|it| (Vec::from_iter(it.entries.into_keys()), it.ends_at_tmp));
            let expected =
                expected.map(|(names, end)| (names.iter().map(Into::into).collect(), end));
            assert_eq!(found, expected, "{path}");
        }
    }
}
