//! Translates a layout into the container that an engine is asked for.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount as ApiMount, MountBindOptions, MountBindOptionsPropagationEnum, MountType,
    ResourcesUlimits,
};
use rustix::process::{Resource, getegid, getrlimit};

use super::{ContainerSpec, Engine, cannot_carry};
use crate::error::{Context, Result};
use crate::plan::inside;
use crate::probe::mounts::{self, Mount, Root};
use crate::probe::user;
use crate::protocol::LIMITS;

pub const SECCOMP: &str = include_str!("../../../images/seccomp.json");

/// An engine lays files of its own over these unless they are mounted by name.
const ENGINE_WRITTEN: [&str; 5] =
    ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/passwd", "/etc/group"];

pub fn describe(
    order: &ContainerSpec,
    root: &Root,
    image: &str,
    directory: &Path,
) -> Result<ContainerCreateBody> {
    let (engine, layout) = (order.engine, &order.layout);
    let rootless = engine == Engine::Podman && user::uid() != 0;
    let groups = user::extra_groups().into_iter().map(|group| group.as_raw().to_string());
    let mut host = HostConfig {
        auto_remove: Some(true),
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        network_mode: Some(layout.network.to_string()),
        ipc_mode: Some("private".into()),
        pid_mode: layout.shares_process_ids.then(|| "host".into()),
        uts_mode: Some("host".into()),
        userns_mode: Some(if rootless { "keep-id" } else { "host" }.into()),
        group_add: (!rootless).then(|| groups.collect()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec![
            "no-new-privileges".into(),
            // Relabelling would change the user's files.
            "label=disable".into(),
            format!("seccomp={}", seccomp(engine, directory)?),
        ]),
        devices: Some(
            layout.devices.iter().map(|node| device(engine, node)).collect::<Result<_>>()?,
        ),
        tmpfs: Some(HashMap::from([(inside::OWN.into(), "exec,mode=1777".into())])),
        // An engine's own limits would make the program behave otherwise than outside.
        shm_size: shared_memory_bytes(),
        pids_limit: Some(-1),
        ulimits: Some(ulimits()),
        ..HostConfig::default()
    };

    let propagating = mounts::propagating();
    let written =
        ENGINE_WRITTEN.iter().map(Path::new).filter(|file| layout.image.is_none() && file.exists());
    let view = root.paths.iter().map(AsRef::as_ref).chain(written);
    let view = view.filter(|path| layout.mounts.iter().all(|mount| mount.target != *path));
    for mount in view.map(|path| Mount::writable(path, path)).chain(layout.mounts.clone()) {
        let nearest = mount.source.ancestors().find_map(|point| propagating.get(point));
        let follows_host = mount.source.is_dir() && nearest == Some(&true);
        add_mount(&mut host, engine, &mount, follows_host)?;
    }

    Ok(ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some([&layout.loader[..], &[inside::INIT.into()]].concat()),
        cmd: Some(vec!["box-init".into(), inside::SOCKET.into()]),
        user: Some(format!("{}:{}", user::uid(), getegid().as_raw())),
        working_dir: Some("/".into()),
        // For a daemon whose default runtime is NVIDIA's, and for init under an image's settings.
        env: Some(vec!["NVIDIA_VISIBLE_DEVICES=void".into(), "LD_PRELOAD=".into()]),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(HashMap::from([
            ("cudabox.session".into(), order.session.clone()),
            ("cudabox.uid".into(), user::uid().to_string()),
        ])),
        attach_stderr: Some(true),
        host_config: Some(host),
        ..ContainerCreateBody::default()
    })
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| cannot_carry(path, "it is not UTF-8"))
}

/// Docker takes a structure. Podman flattens that into a comma-separated line and loses its
/// options, so it is given the colon-separated form wherever a path allows.
fn add_mount(
    host: &mut HostConfig,
    engine: Engine,
    mount: &Mount,
    follows_host: bool,
) -> Result<()> {
    let (source, target) = (text(&mount.source)?, text(&mount.target)?);
    let has = |characters: &[char]| source.contains(characters) || target.contains(characters);
    if engine == Engine::Podman && !has(&[':']) {
        let mode = if mount.read_only { "ro" } else { "rw" };
        let propagation = if follows_host { "rslave" } else { "rprivate" };
        let bind = format!("{source}:{target}:{mode},rbind,{propagation}");
        host.binds.get_or_insert_default().push(bind);
        return Ok(());
    }
    if engine == Engine::Podman && has(&[',', '"', '\n', '\r']) {
        return Err(cannot_carry(&mount.source, "it has a colon and a comma, quote or newline"));
    }
    host.mounts.get_or_insert_default().push(ApiMount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target),
        read_only: Some(mount.read_only),
        bind_options: follows_host.then(|| MountBindOptions {
            propagation: Some(MountBindOptionsPropagationEnum::RSLAVE),
            ..MountBindOptions::default()
        }),
        ..ApiMount::default()
    });
    Ok(())
}

fn device(engine: Engine, node: &Path) -> Result<DeviceMapping> {
    let path = text(node)?;
    if engine == Engine::Podman && path.contains(':') {
        return Err(cannot_carry(node, "it has a colon"));
    }
    Ok(DeviceMapping {
        path_on_host: Some(path.clone()),
        path_in_container: Some(path),
        cgroup_permissions: Some("rw".into()),
    })
}

/// Docker wants the profile itself, and Podman its path.
fn seccomp(engine: Engine, directory: &Path) -> Result<String> {
    if engine == Engine::Docker {
        return Ok(SECCOMP.into());
    }
    let file = directory.join("seccomp.json");
    fs::write(&file, SECCOMP).context(format!("cannot write {}", file.display()))?;
    text(&file)
}

fn shared_memory_bytes() -> Option<i64> {
    let volume = rustix::fs::statvfs("/dev/shm").ok()?;
    i64::try_from(volume.f_blocks.checked_mul(volume.f_frsize)?).ok().filter(|&bytes| bytes > 0)
}

fn ulimits() -> Vec<ResourcesUlimits> {
    let number = |limit: Option<u64>| Some(limit.and_then(|it| it.try_into().ok()).unwrap_or(-1));
    let limit = |(name, resource): (&str, Resource)| {
        let limit = getrlimit(resource);
        ResourcesUlimits {
            name: Some(name.into()),
            soft: number(limit.current),
            hard: number(limit.maximum),
        }
    };
    LIMITS.map(limit).into()
}
