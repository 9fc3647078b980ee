//! Parses and checks `--mount` requests, and reads the host's own top-level paths and mounts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::devices;
use super::libraries::GLIBC_LOADER;
use super::tmp::{HOME, TMP};
use crate::error::{Context, Error, Result};
use crate::sys::fs::entries;

pub const SHARED_MEMORY: &str = "/dev/shm";

/// A mount as the user wrote it: `SRC[:DST][:ro]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountRequest {
    pub source: PathBuf,
    pub target: Option<PathBuf>,
    pub read_only: bool,
}

impl MountRequest {
    /// DST is absolute, so only a colon before a slash is a separator. Any other colon is part of a
    /// file name.
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let text = text.as_bytes();
        let read_only = text.ends_with(b":ro");
        let paths = (text.strip_suffix(b":ro").or(text.strip_suffix(b":rw"))).unwrap_or(text);
        let (source, target) = match paths.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&paths[..colon], Some(&paths[colon + 1..])),
            None => (paths, None),
        };
        if source.is_empty() {
            return Err("expected SRC[:DST][:ro]");
        }
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        Ok(Self { source: path(source), target: target.map(path), read_only })
    }
}

impl FromStr for MountRequest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.as_ref())
    }
}

/// A host path that is mounted in a box.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

impl Mount {
    pub fn writable(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: target.into(), read_only: false }
    }

    pub fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { read_only: true, ..Self::writable(source, target) }
    }

    /// Resolves and checks the source and the target. `project` is the project directory if the box
    /// runs an image, and otherwise `None`.
    pub fn resolve(request: &MountRequest, project: Option<&Path>) -> Result<Self> {
        let refusal = format!("cannot mount {}", request.source.display());
        let source = request.source.canonicalize().context(&refusal).map_err(|error| {
            error.hint("write SRC[:DST][:ro], where SRC exists and DST is an absolute path")
        })?;
        if source.metadata().is_ok_and(|file| devices::is_node(file.file_type())) {
            return Err(Error::new(refusal).cause("it is a device").hint("use --device or --gpu"));
        }
        let target = request.target.as_ref().unwrap_or(&source);
        let has_no_dot_dot = target.components().all(|part| part != Component::ParentDir);
        let is_on_host = |project| {
            let is_in_tmp = target.starts_with(TMP) && !target.starts_with(HOME);
            is_in_tmp || target.starts_with(project) || target.starts_with(SHARED_MEMORY)
        };
        // A target among the image's own files cannot be checked from the host.
        if has_no_dot_dot && project.is_some_and(|it| !is_on_host(it)) {
            let target = target.components().collect();
            return Ok(Self { source, target, read_only: request.read_only });
        }
        // A runtime would create a missing target on the host, and leave it there.
        let target = target.canonicalize().map_err(|_| {
            Error::new(&refusal)
                .cause(format!("the target {} does not exist", target.display()))
                .hint("a box sees the host's own files, so create the target first")
        })?;
        if source.is_dir() != target.is_dir() {
            return Err(Error::new(refusal)
                .cause(format!("only one of it and {} is a directory", target.display()))
                .hint("mount a directory on a directory, and a file on a file"));
        }
        let loader = Path::new(GLIBC_LOADER).canonicalize().unwrap_or_default();
        if source.is_dir()
            && loader.strip_prefix(&target).is_ok_and(|rest| !source.join(rest).exists())
        {
            return Err(Error::new(refusal)
                .cause(format!("it would hide {}, which programs need to start", loader.display()))
                .hint(
                    "choose a subdirectory as the target; to run in another system, use --image",
                ));
        }
        Ok(Self { source, target, read_only: request.read_only })
    }
}

/// The entries directly under the host's `/`, except those that each box has its own copy of.
#[derive(Debug, Default)]
pub struct Root {
    pub paths: Vec<PathBuf>,
    /// Each symbolic link, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

impl Root {
    pub fn probe() -> Self {
        let mut root = Self::default();
        let per_box = ["/dev", "/proc", "/sys", "/.dockerenv"].map(Path::new);
        for path in entries("/").into_iter().filter(|path| !per_box.contains(&path.as_path())) {
            match fs::read_link(&path) {
                Ok(target) => drop(root.links.insert(path, target)),
                Err(_) if path == Path::new(TMP) => {}
                Err(_) if path.is_dir() || path.is_file() => root.paths.push(path),
                Err(_) => {}
            }
        }
        root
    }
}

/// For each mount point, whether a bind mount of it can receive the mounts that the host adds
/// later.
pub fn propagating() -> BTreeMap<PathBuf, bool> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let entry = |line: &str| {
        let mut fields = line.split(' ').skip(4).take_while(|field| *field != "-");
        let point = unescaped(fields.next()?).into();
        Some((point, fields.any(|it| it.starts_with("shared:") || it.starts_with("master:"))))
    };
    String::from_utf8_lossy(&table).lines().filter_map(entry).collect()
}

/// The kernel writes four characters of a mount point in octal.
fn unescaped(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text, (escape, character)| text.replace(escape, character))
}

pub fn mount_points() -> impl Iterator<Item = PathBuf> {
    propagating().into_keys()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_unescaped_once() {
        assert_eq!(unescaped(r"/my\040app/a\134040b"), r"/my app/a\040b");
    }

    #[test]
    fn only_a_colon_before_a_slash_separates_source_and_target() {
        for (text, source, target, read_only) in [
            ("data", "data", None, false),
            ("/data:ro", "/data", None, true),
            ("/a:/b:ro", "/a", Some("/b"), true),
            ("/runs/12:30,x:/mnt/a:b", "/runs/12:30,x", Some("/mnt/a:b"), false),
        ] {
            let (source, target) = (source.into(), target.map(PathBuf::from));
            assert_eq!(text.parse(), Ok(MountRequest { source, target, read_only }));
        }
    }

    #[test]
    fn mutations_are_parsed_without_losing_a_byte() {
        crate::fuzz::bytes(&[b"a:b:/c:ro", b"/a:/b:/c:rw", b"a:ro:ro"], |text| {
            let Ok(request) = MountRequest::parse(OsStr::from_bytes(text)) else { return };
            assert!(request.target.as_ref().is_none_or(|target| target.is_absolute()));
            let paths = [Some(&request.source), request.target.as_ref()].into_iter().flatten();
            let paths = Vec::from_iter(paths.map(|it| it.as_os_str().as_bytes())).join(&b':');
            match text.strip_prefix(&*paths) {
                Some(b":ro") => assert!(request.read_only),
                Some(b":rw" | b"") => assert!(!request.read_only),
                _ => panic!("{request:?}"),
            }
        });
    }
}
