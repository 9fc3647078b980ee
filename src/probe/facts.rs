//! The facts about files and devices that one particular launch depends on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::gpu::Gpu;
use super::mounts::{Mount, MountRequest};
use super::storage::{self, ScratchRoot};
use super::tmp::{self, Entry, Survey};
use super::{devices, display, dump};
use crate::error::{Error, Result};

/// What to find out. Its paths are absolute.
pub struct PathsToProbe<'a> {
    pub is_boxed: bool,
    pub devices: &'a [PathBuf],
    pub mounts: &'a [MountRequest],
    /// Where a file asks for any of those.
    pub origins: &'a BTreeMap<PathBuf, String>,
    pub gpus: Vec<&'a Gpu>,
    /// Present for a box on an image.
    pub project: Option<&'a Path>,
    /// How many of the user's own entries of `/tmp` the box is to see, newest first.
    pub own_in_tmp: usize,
    /// Where a dump would go, if not to the box's `/tmp`.
    pub dump_file: Option<PathBuf>,
    /// Paths on the command line, which may be inputs or outputs.
    pub named: Vec<PathBuf>,
    /// Other paths that the command needs, if they exist.
    pub needed: Vec<PathBuf>,
    /// Paths that will exist by the time the box starts.
    pub promised: Vec<PathBuf>,
}

impl PathsToProbe<'_> {
    fn blame(&self, path: &Path, error: Error) -> Error {
        error.causes(self.origins.get(path).cloned())
    }
}

#[derive(Debug)]
pub struct HostFacts {
    pub cudabox: PathBuf,
    pub scratch: ScratchRoot,
    pub room_for_dump: u64,
    pub devices: Vec<PathBuf>,
    /// WSL2, where GPUs cannot be hidden.
    pub wsl: bool,
    pub mounts: Vec<Mount>,
    /// The targets of those that are in an image's home, and the kind of each.
    pub in_home: BTreeMap<PathBuf, Entry>,
    pub display_sockets: Vec<PathBuf>,
    /// Where `/tmp` leads.
    pub real_tmp: PathBuf,
    /// The entries of the host's `/tmp` that each list of the inquiry leads through.
    pub named: Survey,
    pub needed: Survey,
    pub promised: Survey,
}

impl HostFacts {
    pub fn probe(inquiry: &PathsToProbe) -> Result<Self> {
        let mut nodes = Vec::new();
        if inquiry.is_boxed {
            nodes.extend(devices::for_gpus(&inquiry.gpus)?);
            nodes.extend(devices::for_networking());
        }
        for path in inquiry.devices {
            nodes.extend(devices::requested(path).map_err(|error| inquiry.blame(path, error))?);
        }
        nodes.sort();
        nodes.dedup();

        let mounts = inquiry.mounts.iter().map(|mount| {
            Mount::resolve(mount, inquiry.project)
                .map_err(|error| inquiry.blame(&mount.source, error))
        });
        let mounts = mounts.collect::<Result<Vec<_>>>()?;
        let mut needed = inquiry.needed.clone();
        let (in_home, others): (Vec<_>, Vec<_>) = mounts
            .iter()
            .partition(|it| inquiry.project.is_some() && it.target.starts_with(tmp::HOME));
        needed.extend(others.into_iter().map(|mount| mount.target.clone()));
        let kind = |source: &Path| if source.is_dir() { Entry::Directory } else { Entry::File };
        let in_home = in_home.into_iter().map(|it| (it.target.clone(), kind(&it.source))).collect();
        if inquiry.own_in_tmp > 0 {
            needed.extend(tmp::own_entries().take(inquiry.own_in_tmp));
        }
        // In an image, or under a mount, the host cannot tell.
        let is_hosts = |file: &&PathBuf| {
            inquiry.project.is_none() && !mounts.iter().any(|it| file.starts_with(&it.target))
        };
        inquiry.dump_file.iter().filter(is_hosts).try_for_each(|file| dump::check_place(file))?;
        let scratch = storage::scratch_root()?;
        Ok(Self {
            room_for_dump: storage::free_bytes(inquiry.dump_file.as_ref().unwrap_or(&scratch.path)),
            cudabox: crate::sys::fs::own_program()?,
            scratch,
            devices: nodes,
            wsl: devices::is_wsl(),
            mounts,
            in_home,
            display_sockets: display::sockets(),
            real_tmp: tmp::real().into(),
            named: tmp::survey(inquiry.named.clone()),
            needed: tmp::survey(needed),
            promised: tmp::survey(inquiry.promised.clone()),
        })
    }
}
