//! The Docker and Podman runtimes. Each of them is called an *engine*.
//!
//! A second cudabox process, the *keeper*, makes the requests to the engine. It survives even a
//! `kill -9` of the first process, so it can always save the container's files and remove the
//! container.

mod build;
mod changes;
mod client;
mod compose;
mod connection;
mod container;
mod docker;
mod host_view;
mod keeper;
mod own_images;
mod podman;
mod pull;

use std::fmt;
use std::fs;
use std::process::Command;

use serde::{Deserialize, Serialize};

pub use self::build::BuildSource;
pub use self::compose::Service;
pub use self::connection::Connection;
pub use self::host_view::tar_header;
pub use self::keeper::{KEEPER_VERB, keep_container, remove_leftover_container};
pub use self::own_images::{OWN_IMAGES, remove_images};
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};
use crate::plan::{Layout, Plan, SessionPaths};
use crate::probe::mounts::Mount;
use crate::probe::{slurm, user};
use crate::protocol::inside;
use crate::sys::command::own_executable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Docker,
    Podman,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The container that the keeper is to create. It holds no secret.
///
/// It is stored in the session's directory for as long as the container may exist.
#[derive(Serialize, Deserialize)]
struct ContainerSpec {
    engine: Engine,
    /// The session's unique name.
    session: String,
    layout: Layout,
}

impl ContainerSpec {
    const FILE_NAME: &str = "container.json";

    fn new(engine: Engine, plan: &Plan) -> Self {
        let mut layout = plan.layout.clone();
        let control = plan.paths.file(SessionPaths::CONTROL);
        let control = Mount::writable(control, inside::path(inside::CONTROL));
        // The mounts stay sorted by target. Another order would change the hash of a devcontainer's
        // settings, and the devcontainer would be created again.
        let index = layout.mounts.iter().position(|it| it.target > control.target);
        layout.mounts.insert(index.unwrap_or(layout.mounts.len()), control);
        Self { engine, session: plan.paths.unique_name.clone(), layout }
    }

    fn container_name(&self) -> String {
        format!("cudabox-{}", self.session)
    }

    /// Whether the program can write to the container's own files, which must then be saved.
    /// Without an image, everything below `/` is mounted from the host. Only the directory `/`
    /// itself belongs to the container, and only root can write there.
    fn can_change_container(&self) -> bool {
        self.layout.image.is_some() || user::uid() == 0
    }
}

impl Engine {
    /// The engines that `choice` allows, in the order to try them.
    pub(super) fn allowed_by(choice: RuntimeChoice) -> Vec<Self> {
        match choice {
            // An engine's containers would escape the Slurm job's limits.
            RuntimeChoice::Auto if slurm::job_id().is_some() => Vec::new(),
            RuntimeChoice::Auto => vec![Self::Docker, Self::Podman],
            RuntimeChoice::Docker => vec![Self::Docker],
            RuntimeChoice::Podman => vec![Self::Podman],
            RuntimeChoice::Bwrap | RuntimeChoice::Landlock | RuntimeChoice::None => Vec::new(),
        }
    }

    pub fn choice(self) -> RuntimeChoice {
        match self {
            Self::Docker => RuntimeChoice::Docker,
            Self::Podman => RuntimeChoice::Podman,
        }
    }

    /// The engine's own command, for this machine.
    fn command(self) -> Command {
        let mut command = Command::new(self.to_string());
        command.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
        command
    }

    pub(super) fn keeper_command(self, plan: &Plan) -> Result<Command> {
        let spec = ContainerSpec::new(self, plan);
        let mounted = spec.layout.mounts.iter().flat_map(|mount| [&mount.source, &mount.target]);
        if let Some(path) = mounted.chain(&spec.layout.devices).find(|it| it.to_str().is_none()) {
            return Err(unsupported_path(path, "it is not UTF-8"));
        }
        let file = plan.paths.file(ContainerSpec::FILE_NAME);
        let json = serde_json::to_vec(&spec).context("cannot describe the container")?;
        fs::write(&file, json).context(format!("cannot write {}", file.display()))?;
        let mut command = own_executable(KEEPER_VERB);
        // Podman would copy proxy settings, with their passwords, to where `inspect` shows them.
        for (name, _) in std::env::vars_os() {
            if name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy") {
                command.env_remove(name);
            }
        }
        Ok(command)
    }
}

fn unsupported_path(path: &std::path::Path, why: &str) -> Error {
    Error::new(format!("the engine's API does not accept the path {path:?}"))
        .cause(why)
        .hint("rename it, or use --runtime bwrap")
}

/// A Tokio runtime for bollard, the engine's API client. Nothing else in cudabox is asynchronous.
fn asynchronous_runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the engine's client")
}
