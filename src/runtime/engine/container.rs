//! Translates a box's layout (its mounts, devices and network) into a request that makes Docker or
//! Podman create a container.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount as ApiMount, MountBindOptions, MountBindOptionsPropagationEnum, MountType,
    ResourcesUlimits,
};
use rustix::process::{Resource, getegid, getrlimit};

use super::{ContainerSpec, Engine, unsupported_path};
use crate::error::{Context, Result};
use crate::probe::mounts::{self, Mount, Root};
use crate::probe::user;
use crate::protocol::{INIT_VERB, inside};

pub const SECCOMP: &str = include_str!("../../../images/seccomp.json");

/// An engine covers these with files of its own, unless each is mounted explicitly.
const ENGINE_WRITTEN: [&str; 5] =
    ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/passwd", "/etc/group"];

/// The limits for which an engine's default may be lower than the user's. Init (the box's first
/// process) sets all limits for the command, but it cannot raise a limit above the container's
/// limit.
const LIMITS: [(&str, Resource); 8] = [
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];

/// `root` lists the host's top-level files to mount, and `directory` is the session's directory.
pub fn describe(
    spec: &ContainerSpec,
    root: &Root,
    image: &str,
    directory: &Path,
) -> Result<ContainerCreateBody> {
    let (engine, layout) = (spec.engine, &spec.layout);
    let rootless = engine == Engine::Podman && user::uid() != 0;
    let groups = user::extra_groups().into_iter().map(|group| group.as_raw().to_string());
    let mut host = HostConfig {
        auto_remove: Some(!spec.can_change_container()),
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        network_mode: Some(layout.network.to_string()),
        ipc_mode: Some("private".into()),
        pid_mode: layout.needs_host_pids.then(|| "host".into()),
        uts_mode: Some("host".into()),
        userns_mode: Some(if rootless { "keep-id" } else { "host" }.into()),
        group_add: (!rootless).then(|| groups.collect()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec![
            "no-new-privileges".into(),
            // SELinux relabelling would change the user's files.
            "label=disable".into(),
            format!("seccomp={}", seccomp(engine, directory)?),
        ]),
        devices: Some(
            layout.devices.iter().map(|node| device(engine, node)).collect::<Result<_>>()?,
        ),
        tmpfs: Some(HashMap::from([(inside::ROOT.into(), "exec,mode=1777".into())])),
        // With an engine's own limits, the program would behave differently than outside.
        pids_limit: Some(-1),
        ulimits: Some(ulimits()),
        ..HostConfig::default()
    };

    let propagating = mounts::propagating();
    let engine_written =
        ENGINE_WRITTEN.iter().map(Path::new).filter(|file| layout.image.is_none() && file.exists());
    let host_paths = root.paths.iter().map(AsRef::as_ref).chain(engine_written);
    let host_paths =
        host_paths.filter(|path| layout.mounts.iter().all(|mount| mount.target != *path));
    for mount in host_paths.map(|path| Mount::writable(path, path)).chain(layout.mounts.clone()) {
        // Later mounts on the host can appear in the box only if the source's own mount propagates
        // them.
        let nearest = mount.source.ancestors().find_map(|point| propagating.get(point));
        let follows_host = mount.source.is_dir() && nearest == Some(&true);
        add_mount(&mut host, engine, &mount, follows_host)?;
    }

    Ok(ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(layout.init_argv(".".as_ref())),
        cmd: Some(vec![INIT_VERB.into(), inside::CONTROL.into()]),
        user: Some(format!("{}:{}", user::uid(), getegid().as_raw())),
        working_dir: Some(inside::ROOT.into()),
        // Override two variables that an image may set. NVIDIA's container runtime, if it is the
        // engine's default, must not add GPUs, and init must not preload a library.
        env: Some(vec!["NVIDIA_VISIBLE_DEVICES=void".into(), "LD_PRELOAD=".into()]),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(HashMap::from([
            ("cudabox.session".into(), spec.session.clone()),
            ("cudabox.uid".into(), user::uid().to_string()),
        ])),
        attach_stderr: Some(true),
        host_config: Some(host),
        ..ContainerCreateBody::default()
    })
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| unsupported_path(path, "it is not UTF-8"))
}

/// Docker gets the API's mount structure. Podman loses that structure's options, so it gets the
/// `SOURCE:TARGET:OPTIONS` form, unless a path contains a colon.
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
        return Err(unsupported_path(
            &mount.source,
            "it has a colon and a comma, quote or newline",
        ));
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
        return Err(unsupported_path(node, "it has a colon"));
    }
    Ok(DeviceMapping {
        path_on_host: Some(path.clone()),
        path_in_container: Some(path),
        cgroup_permissions: Some("rw".into()),
    })
}

/// Docker takes the text of the profile, and Podman takes its path.
fn seccomp(engine: Engine, directory: &Path) -> Result<String> {
    if engine == Engine::Docker {
        return Ok(SECCOMP.into());
    }
    let file = directory.join("seccomp.json");
    fs::write(&file, SECCOMP).context(format!("cannot write {}", file.display()))?;
    text(&file)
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
