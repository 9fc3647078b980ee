//! The facts about files and devices that one launch depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::gpu::Gpu;
use super::mounts::{Mount, MountRequest};
use super::tmp::{self, Route};
use super::tmpdir::UserTmpdir;
use super::{devices, display, storage};
use crate::error::{Error, Result};

/// What to find out. All paths are absolute.
pub struct PathsToProbe<'a> {
    /// False with `--runtime none`.
    pub hides_devices: bool,
    pub uses_landlock: bool,
    pub devices: &'a [PathBuf],
    pub mounts: &'a [MountRequest],
    /// For each device or mount that a configuration file asks for, a sentence that names the file.
    pub origins: &'a BTreeMap<PathBuf, String>,
    pub gpus: Vec<&'a Gpu>,
    /// The project directory, if the box runs an image.
    pub project: Option<&'a Path>,
    /// Paths that may lead into `/tmp`.
    pub paths: Vec<PathBuf>,
    /// The value of the user's `TMPDIR`.
    pub tmpdir: Option<PathBuf>,
    /// Entries of the user's temporary directory that the box may want to share.
    pub temporary_entries: Vec<OsString>,
}

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    /// cudabox's own executable.
    pub executable: PathBuf,
    pub devices: Vec<PathBuf>,
    /// WSL2 cannot hide a GPU.
    pub is_wsl: bool,
    /// Jetson's GPU is unknown to NVML.
    pub is_jetson: bool,
    /// Under Landlock, the GPU and display nodes that are not among `devices`.
    pub other_devices: Vec<PathBuf>,
    /// The user's mounts, with real paths.
    pub mounts: Vec<Mount>,
    pub display_sockets: Vec<PathBuf>,
    pub has_x_socket_directory: bool,
    /// The real path of `/tmp`.
    pub real_tmp: PathBuf,
    /// For each probed path and mount target that leads into `/tmp`, the entries of `/tmp` that it
    /// passes through.
    pub routes: BTreeMap<PathBuf, Route>,
    pub tmpdir: UserTmpdir,
    /// The state of each of [`PathsToProbe::temporary_entries`]. A symbolic link is left out,
    /// because another user could have put it there.
    pub temporary_entries: BTreeMap<OsString, Presence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Exists,
    CanBeCreated,
}

impl HostFacts {
    pub fn probe(wanted: &PathsToProbe) -> Result<Self> {
        let with_origin =
            |path: &Path, error: Error| error.causes(wanted.origins.get(path).cloned());
        let mut nodes = BTreeSet::new();
        if wanted.hides_devices {
            nodes.extend(devices::for_gpus(&wanted.gpus)?);
            nodes.extend(devices::for_networking(!wanted.gpus.is_empty()));
        }
        for path in wanted.devices {
            nodes.extend(devices::requested(path).map_err(|error| with_origin(path, error))?);
        }
        let mounts = wanted.mounts.iter().map(|mount| {
            Mount::resolve(mount, wanted.project).map_err(|error| with_origin(&mount.source, error))
        });
        let mounts = mounts.collect::<Result<Vec<_>>>()?;
        let paths = wanted.paths.iter().chain(mounts.iter().map(|mount| &mount.target));

        let tmpdir = UserTmpdir::probe(wanted.tmpdir.as_deref());
        let entries = wanted.temporary_entries.iter();
        let entries =
            entries.filter_map(|it| Some((it.clone(), presence(&tmpdir.directory().join(it))?)));
        Ok(Self {
            executable: crate::sys::fs::own_program()?,
            other_devices: if wanted.uses_landlock {
                devices::graphics_except(&nodes)
            } else {
                Vec::new()
            },
            is_jetson: wanted.gpus.is_empty() && devices::is_jetson(),
            devices: nodes.into_iter().collect(),
            is_wsl: devices::is_wsl(),
            display_sockets: display::sockets(),
            has_x_socket_directory: Path::new(display::X_SOCKETS).is_dir(),
            real_tmp: tmp::real().into(),
            routes: tmp::routes(paths.map(PathBuf::as_path).collect()),
            temporary_entries: entries.collect(),
            tmpdir,
            mounts,
        })
    }
}

fn presence(path: &Path) -> Option<Presence> {
    match path.symlink_metadata() {
        Ok(file) => (!file.is_symlink()).then_some(Presence::Exists),
        Err(_) => storage::writable(path).is_ok().then_some(Presence::CanBeCreated),
    }
}
