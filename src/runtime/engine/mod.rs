//! Docker and Podman, through bollard.
//!
//! The engine is driven by a keeper: a second cudabox process in a session of its own. It
//! outlives even a `kill -9` of the first, and so can remove a container that was made but had
//! not yet started, which no engine does by itself.

mod build;
mod build_log;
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

pub use self::build::BuildSpec;
pub use self::compose::Service;
pub use self::connection::Connection;
pub use self::host_view::tar_header;
pub use self::keeper::keep;
pub use self::own_images::{OWN_IMAGES, remove_images};
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};
use crate::plan::{Layout, Plan};
use crate::probe::slurm;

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

/// What the keeper is told, in a file of the session's directory. It holds no secret.
#[derive(Serialize, Deserialize)]
struct ContainerSpec {
    engine: Engine,
    session: String,
    layout: Layout,
}

const ORDER: &str = "order.json";

impl Engine {
    /// In the order to try them.
    pub(super) fn allowed_by(choice: RuntimeChoice) -> Vec<Self> {
        match choice {
            // An engine's containers would escape the job's limits.
            RuntimeChoice::Auto if slurm::job().is_some() => Vec::new(),
            RuntimeChoice::Auto => vec![Self::Docker, Self::Podman],
            RuntimeChoice::Docker => vec![Self::Docker],
            RuntimeChoice::Podman => vec![Self::Podman],
            RuntimeChoice::Bwrap | RuntimeChoice::None => Vec::new(),
        }
    }

    pub fn choice(self) -> RuntimeChoice {
        match self {
            Self::Docker => RuntimeChoice::Docker,
            Self::Podman => RuntimeChoice::Podman,
        }
    }

    pub(super) fn command(self, plan: &Plan) -> Result<Command> {
        let layout = plan.layout.clone();
        let mounted = layout.mounts.iter().flat_map(|mount| [&mount.source, &mount.target]);
        if let Some(path) = mounted.chain(&layout.devices).find(|path| path.to_str().is_none()) {
            return Err(cannot_carry(path, "it is not UTF-8"));
        }
        let order = ContainerSpec { engine: self, session: plan.site.id.clone(), layout };
        let order = serde_json::to_vec(&order).context("cannot describe the container")?;
        let directory = plan.site.directory();
        fs::write(directory.join(ORDER), order)
            .context(format!("cannot write in {}", directory.display()))?;
        let mut command = Command::new(&plan.cudabox);
        command.args(["--json-errors", "box-keeper"]).arg(directory);
        // Podman copies proxy settings, passwords and all, to where `inspect` shows them.
        for (name, _) in std::env::vars_os() {
            if name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy") {
                command.env_remove(name);
            }
        }
        Ok(command)
    }
}

fn cannot_carry(path: &std::path::Path, why: &str) -> Error {
    Error::new(format!("its API cannot carry the path {path:?}"))
        .cause(why)
        .hint("rename it, or use --runtime bwrap")
}

/// bollard is asynchronous, and nothing else in cudabox is.
fn asynchronous_runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the engine's client")
}
