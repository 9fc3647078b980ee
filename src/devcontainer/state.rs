//! What a project's devcontainer keeps on this machine, from one start to the next.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::init::StartPermit;
use crate::lease::{GpuKey, SessionId, SessionInfo, SessionName};
use crate::plan::{Plan, SessionPaths};
use crate::probe::{storage, user};
use crate::session::{self, Store};
use crate::sys::fs::entries;

/// What was decided for the container's latest start.
const LODGING: &str = "lodging.json";
const COMPOSE: &str = "compose.yaml";

/// The same at each start.
pub struct DevcontainerState {
    pub info: SessionInfo,
    pub site: SessionPaths,
}

impl DevcontainerState {
    pub fn of(project: &Path) -> Result<Self> {
        let hash = Sha256::digest(project.as_os_str().as_bytes());
        let id = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
        let name = SessionName::after(project, id as u16);
        let info = SessionInfo { id: SessionId(id), ..SessionInfo::new(Some(name), project) };
        Ok(Self { site: SessionPaths::new(&root()?, &info.name, info.id), info })
    }

    pub fn compose_project(&self) -> String {
        format!("cudabox-{}-{}", user::uid(), self.info.id)
    }

    pub fn last_gpus(&self) -> BTreeSet<GpuKey> {
        let lodging = fs::read(self.site.directory().join(LODGING)).ok();
        lodging.and_then(|it| serde_json::from_slice(&it).ok()).into_iter().flat_map(keys).collect()
    }

    /// The GPUs that the user's other devcontainers are about to take.
    pub fn neighbours_gpus(&self) -> impl Iterator<Item = GpuKey> {
        let states = entries(self.site.root.join(SessionPaths::SESSIONS)).into_iter();
        let others = states.filter(|it| *it != self.site.directory());
        others.filter_map(|it| StartPermit::read(&permit(&it))).flat_map(keys)
    }

    /// Makes what the container mounts from here.
    pub fn lay_out(&self, plan: &Plan) -> io::Result<()> {
        session::lay_out(plan)?;
        fs::create_dir_all(self.site.directory().join(SessionPaths::SOCKET))
    }

    /// Allows one start.
    pub fn permit(&self, lodging: &StartPermit, compose: &str) -> io::Result<()> {
        let (directory, lodging) = (self.site.directory(), serde_json::to_vec(lodging)?);
        fs::write(directory.join(LODGING), &lodging)?;
        fs::write(directory.join(COMPOSE), compose)?;
        fs::write(permit(&directory), lodging)
    }

    /// Allows no further start, and returns the Compose file of the last.
    pub fn forbid(&self) -> io::Result<String> {
        let _ = fs::remove_file(permit(&self.site.directory()));
        fs::read_to_string(self.site.directory().join(COMPOSE))
    }
}

/// It holds each container's home, so somewhere that is not cleared by age comes first.
fn root() -> Result<PathBuf> {
    let suits =
        |state: &PathBuf| storage::writable(state).is_ok_and(|it| it.local && it.executable);
    let root = user::state_dir()
        .filter(suits)
        .map_or_else(|| storage::scratch_root().map(|it| it.path), Ok)?;
    Store::open(&root)?;
    Ok(root.join("devcontainers"))
}

fn permit(directory: &Path) -> PathBuf {
    directory.join(SessionPaths::SOCKET).join(StartPermit::PERMIT)
}

fn keys(lodging: StartPermit) -> impl Iterator<Item = GpuKey> {
    lodging.gpus.into_iter().map(|want| want.gpu)
}
