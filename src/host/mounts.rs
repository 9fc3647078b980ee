//! The two ends of a `--mount`, and the top of the host's own file tree.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::tmp::TMP;
use super::{devices, entries};
use crate::error::{Context, Error, Result};
use crate::settings::MountRequest;

/// A host path shown in a box.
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

    /// Finds the real path of both ends. With an image, `project` is the host's part of the box.
    pub fn resolve(request: &MountRequest, project: Option<&Path>) -> Result<Self> {
        let refusal = format!("cannot mount {}", request.source.display());
        let source = request.source.canonicalize().context(&refusal).map_err(|error| {
            error.hint("write SRC[:DST][:ro], where SRC exists and DST is an absolute path")
        })?;
        if source.metadata().is_ok_and(|file| devices::is_node(file.file_type())) {
            return Err(Error::new(refusal).cause("it is a device").hint("use --device or --gpu"));
        }
        let target = request.target.as_ref().unwrap_or(&source);
        let is_plain = target.components().all(|part| part != Component::ParentDir);
        if project.is_some_and(|it| is_plain && !target.starts_with(it) && !target.starts_with(TMP))
        {
            let target = target.components().collect();
            return Ok(Self { source, target, read_only: request.read_only });
        }
        // A runtime would make a missing target on the host, and leave it there.
        let target = target.canonicalize().map_err(|_| {
            Error::new(&refusal)
                .cause(format!("the target {} does not exist", target.display()))
                .hint("a box sees the host's own files, so make the target first")
        })?;
        if source.is_dir() != target.is_dir() {
            return Err(Error::new(refusal)
                .cause(format!("only one of it and {} is a directory", target.display()))
                .hint("mount a directory on a directory, and a file on a file"));
        }
        Ok(Self { source, target, read_only: request.read_only })
    }
}

/// What stands directly under `/`, less what every box gets afresh.
#[derive(Debug, Default)]
pub struct Root {
    pub paths: Vec<PathBuf>,
    /// Each link, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

impl Root {
    pub fn probe() -> Self {
        let mut root = Self::default();
        let fresh = ["/dev", "/proc", "/sys", "/tmp", "/.dockerenv"].map(Path::new);
        for path in entries("/").into_iter().filter(|path| !fresh.contains(&path.as_path())) {
            match fs::read_link(&path) {
                Ok(target) => drop(root.links.insert(path, target)),
                Err(_) if path.is_dir() || path.is_file() => root.paths.push(path),
                Err(_) => {}
            }
        }
        root
    }
}

/// For each mount point, whether later mounts under it can reach a copy of it.
pub fn propagating() -> BTreeMap<PathBuf, bool> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let entry = |line: &str| {
        let mut fields = line.split(' ').skip(4).take_while(|field| *field != "-");
        let point = fields.next()?.into();
        Some((point, fields.any(|it| it.starts_with("shared:") || it.starts_with("master:"))))
    };
    String::from_utf8_lossy(&table).lines().filter_map(entry).collect()
}
