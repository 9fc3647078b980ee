//! Describes a devcontainer as a Compose service, and finds the container that Compose made for it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bollard::models::{ContainerConfig, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    CommitContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::client::failure;
use super::connection::Connection;
use super::container::{self, SECCOMP};
use super::{ContainerSpec, Engine};
use crate::error::{Context, Result};
use crate::plan::Plan;
use crate::probe::mounts::{Root, SHARED_MEMORY};
use crate::probe::user;
use crate::protocol::{OPEN_VERB, inside};

const PROJECT: &str = "com.docker.compose.project";
const DIGEST: &str = "cudabox.layout";

/// The keys of a Compose service, except `image`.
pub struct Service {
    pub keys: Value,
    /// A hash of the settings. If it changes, the container must be created again.
    digest: String,
}

impl Service {
    /// `variables` are written to the Compose file, so they must not contain secrets.
    pub fn new(
        plan: &Plan,
        verb: &str,
        variables: Map<String, Value>,
        image_user: Option<&str>,
    ) -> Result<Self> {
        let directory = plan.paths.directory();
        let profile = directory.join("seccomp.json");
        fs::write(&profile, SECCOMP).context(format!("cannot write {}", profile.display()))?;
        let spec = ContainerSpec::new(Engine::Docker, plan);
        let body = container::describe(&spec, &Root::default(), "", &directory)?;
        let host = body.host_config.unwrap_or_default();

        let mut security = host.security_opt.unwrap_or_default();
        security.retain(|option| !option.starts_with("seccomp="));
        security.push(format!("seccomp={}", profile.display()));
        let volumes = host.mounts.iter().flatten().map(|mount| {
            json!({"type": "bind", "source": mount.source, "target": mount.target, "read_only": mount.read_only})
        });
        let devices = host.devices.iter().flatten().flat_map(|device| &device.path_on_host);
        let limits = host.ulimits.iter().flatten();
        let limits = limits
            .filter_map(|it| Some((it.name.clone()?, json!({"soft": it.soft, "hard": it.hard}))));
        let tmpfs = host.tmpfs.iter().flatten().map(|(path, options)| format!("{path}:{options}"));
        let entrypoint = [plan.layout.init_argv(inside::ROOT.as_ref()), vec![verb.into()]].concat();
        let mut keys = json!({
            "entrypoint": entrypoint,
            "command": [],
            "user": body.user,
            "group_add": host.group_add,
            "userns_mode": host.userns_mode,
            "environment": variables,
            "devices": Vec::from_iter(devices),
            "volumes": Vec::from_iter(volumes),
            "tmpfs": Vec::from_iter(tmpfs),
            "network_mode": host.network_mode,
            "cap_drop": host.cap_drop,
            "security_opt": security,
        });
        let digest = hex::encode(&Sha256::digest(keys.to_string())[..8]);
        // These are not part of the digest, because they can depend on the shell that started
        // cudabox.
        keys["ulimits"] = Map::from_iter(limits).into();
        keys["shm_size"] = shared_memory_bytes().unwrap_or(1 << 30).into();
        if compose_has_hooks(&directory) {
            let command = [plan.layout.init_argv(inside::ROOT.as_ref()), vec![OPEN_VERB.into()]];
            let hook = |owner| json!({"command": command.concat(), "user": owner});
            keys["post_start"] = likely_owners(image_user).into_iter().map(hook).collect();
        }
        keys["labels"] = json!({DIGEST: digest});
        Ok(Self { keys, digest })
    }
}

/// The image is not known yet, so neither are the owners of its private directories. Each one in
/// this list adds one command to each start.
fn likely_owners(image_user: Option<&str>) -> Vec<String> {
    let usual = if image_user.is_some() { &[0][..] } else { &[0, 1000, 1001] };
    let others = usual.iter().filter(|&&id| id != user::uid()).map(|id| format!("{id}:{id}"));
    others.chain(image_user.map(Into::into)).collect()
}

/// Whether Compose knows the key `post_start`. An older one would refuse the whole file.
fn compose_has_hooks(directory: &Path) -> bool {
    let (file, mut command) = (directory.join("hooks.yaml"), Engine::Docker.command());
    command.args(["compose", "--project-name=probe", "--file"]).arg(&file).arg("config");
    fs::write(&file, "services: {probe: {image: probe, post_start: [{command: probe}]}}").is_ok()
        && command.output().is_ok_and(|it| it.status.success())
}

/// A devcontainer has a `/dev/shm` of its own, as large as the host's.
fn shared_memory_bytes() -> Option<u64> {
    let volume = rustix::fs::statvfs(SHARED_MEMORY).ok()?;
    volume.f_blocks.checked_mul(volume.f_frsize).filter(|&bytes| bytes > 0)
}

/// The container that a Compose project already has.
pub struct ExistingContainer {
    pub id: String,
    digest: Option<String>,
    pub is_running: bool,
}

impl ExistingContainer {
    /// Whether the container was created with the same settings as `service`.
    pub fn matches(&self, service: &Service) -> bool {
        self.digest.as_ref() == Some(&service.digest)
    }
}

impl Connection {
    pub fn devcontainer(&self, project: &str) -> Result<Option<ExistingContainer>> {
        let labels = vec![format!("{PROJECT}={project}"), DIGEST.to_owned()];
        let filters = Some(HashMap::from([("label".to_owned(), labels)]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let found = self.wait(self.api().list_containers(Some(options)));
        let found = found.map_err(|error| failure("cannot list the containers", &error))?;
        Ok(found.into_iter().next().map(|container| ExistingContainer {
            id: container.id.unwrap_or_default(),
            digest: container.labels.and_then(|mut labels| labels.remove(DIGEST)),
            is_running: matches!(
                container.state,
                Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::PAUSED)
            ),
        }))
    }

    /// Saves a stopped container as an image, removes the container, and returns the image's name.
    pub fn save_and_remove(&self, container: &ExistingContainer, project: &str) -> Result<String> {
        let (repository, tag) = (
            format!("localhost/retired-{project}"),
            container.id.chars().take(12).collect::<String>(),
        );
        let options = CommitContainerOptions {
            container: Some(container.id.clone()),
            repo: Some(repository.clone()),
            tag: Some(tag.clone()),
            ..CommitContainerOptions::default()
        };
        let work = async {
            self.api().commit_container(options, ContainerConfig::default()).await?;
            self.api().remove_container(&container.id, None::<RemoveContainerOptions>).await
        };
        self.wait(work).map_err(|error| {
            failure("cannot replace the stopped container", &error)
                .hint("remove it with `docker rm`")
        })?;
        Ok(format!("{repository}:{tag}"))
    }
}
