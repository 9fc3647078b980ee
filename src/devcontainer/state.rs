//! What a project's devcontainer keeps on this machine, from one start to the next.
//!
//! A *permit* ([`StartPermit`]) is a file that lets the container start once, and names its GPUs.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::init::devcontainer::StartPermit;
use crate::lease::{GpuKey, SessionId, SessionInfo, SessionName};
use crate::plan::{Plan, SessionPaths};
use crate::probe::{storage, user};
use crate::session::{self, Store};
use crate::sys::fs::entries;

/// A copy of the latest permit. Do not rename the file: existing devcontainers use this name.
const LAST_PERMIT: &str = "lodging.json";
/// A copy of the latest generated Compose file.
const LAST_COMPOSE: &str = "compose.yaml";

/// A devcontainer's session. The name and ID come from the project's path, so they are the same at
/// each start.
pub struct DevcontainerState {
    pub info: SessionInfo,
    pub paths: SessionPaths,
}

impl DevcontainerState {
    pub fn of(project: &Path) -> Result<Self> {
        let hash = Sha256::digest(project.as_os_str().as_bytes());
        let id = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
        let name = SessionName::for_program(project, id as u16);
        let info = SessionInfo { id: SessionId(id), ..SessionInfo::new(Some(name), project) };
        Ok(Self { paths: SessionPaths::new(&root()?, &info.name, info.id), info })
    }

    pub fn compose_project(&self) -> String {
        format!("cudabox-{}-{}", user::uid(), self.info.id)
    }

    pub fn last_gpus(&self) -> BTreeSet<GpuKey> {
        let json = fs::read(self.paths.file(LAST_PERMIT)).ok();
        json.and_then(|it| serde_json::from_slice(&it).ok()).into_iter().flat_map(gpus_of).collect()
    }

    /// The GPUs that the user's other devcontainers have a permit for, and are about to take.
    pub fn gpus_of_others(&self) -> impl Iterator<Item = GpuKey> {
        let all = entries(self.paths.root.join(SessionPaths::SESSIONS)).into_iter();
        let others = all.filter(|it| *it != self.paths.directory());
        others.filter_map(|it| StartPermit::read(&permit_file(&it))).flat_map(gpus_of)
    }

    /// Creates the files and directories that the container mounts from here.
    pub fn create_files(&self, plan: &Plan) -> Result<()> {
        session::create_host_files(plan)?;
        let control = self.paths.file(SessionPaths::CONTROL);
        fs::create_dir_all(&control).context(format!("cannot make {}", control.display()))
    }

    /// Allows the container to start once.
    pub fn grant_permit(&self, permit: &StartPermit, compose: &str) -> io::Result<()> {
        let json = serde_json::to_vec(permit)?;
        fs::write(self.paths.file(LAST_PERMIT), &json)?;
        fs::write(self.paths.file(LAST_COMPOSE), compose)?;
        fs::write(permit_file(&self.paths.directory()), json)
    }

    /// Allows no further start. Returns the Compose file of the latest start.
    pub fn revoke_permit(&self) -> io::Result<String> {
        let _ = fs::remove_file(permit_file(&self.paths.directory()));
        fs::read_to_string(self.paths.file(LAST_COMPOSE))
    }
}

/// The directory for all of the user's devcontainers, which includes their home directories. The
/// user's state directory is preferred, because many systems delete old files from `/var/tmp`.
fn root() -> Result<PathBuf> {
    let is_suitable =
        |state: &PathBuf| storage::writable(state).is_ok_and(|it| it.local && it.executable);
    let root = user::state_dir()
        .filter(is_suitable)
        .map_or_else(|| storage::store_root().map(|it| it.path), Ok)?;
    Store::open(&root)?;
    Ok(root.join("devcontainers"))
}

fn permit_file(directory: &Path) -> PathBuf {
    directory.join(SessionPaths::CONTROL).join(StartPermit::FILE_NAME)
}

fn gpus_of(permit: StartPermit) -> impl Iterator<Item = GpuKey> {
    permit.gpus.into_iter().map(|request| request.gpu)
}
