//! Defines the keys of a configuration file. Their comments become `docs/configuration-keys.md`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::deserialize::{Boolean, Mapping, OneOrMore, Parsed};
use super::{
    Build, Count, GpuId, HostChoice, ImageChoice, Mirror, Network, Policy, Request, RuntimeChoice,
    Settings, TimeLimit, TmpChoice, ToolchainChoice, Variable, Wait,
};
use crate::lease::Share;
use crate::probe::mounts::MountRequest;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// One GPU or a list. Give each as an index, a UUID, the start of a UUID, or a PCI address.
    gpu: Option<OneOrMore<GpuId>>,
    /// A number of GPUs, or `all`.
    gpu_count: Option<Parsed<Count>>,
    /// `true` for a box with no GPU. Set only one of `gpu`, `gpu_count` and `no_gpu`.
    no_gpu: Option<Parsed<Boolean>>,
    /// `true` allows a GPU that drives a display.
    allow_display: Option<Parsed<Boolean>>,
    /// Allows a GPU that other sessions hold: `none`, `own` (your sessions only) or `any`.
    share: Option<Parsed<Share>>,
    /// How long to wait for a GPU: a duration such as `10m`, `forever` or `false`.
    wait: Option<Parsed<Wait>>,
    /// How long a detached session may be idle before it ends: a duration, or `forever`. The default is `1h`.
    idle_timeout: Option<Parsed<TimeLimit>>,
    /// The machine to run on, as you would give it to `ssh`, or `none` for this machine.
    host: Option<Parsed<HostChoice>>,
    /// `true` copies the project to `host`, and works in that copy.
    sync: Option<Parsed<Boolean>>,
    /// What starts the box: `auto`, `bwrap`, `docker`, `podman`, `landlock` or `none`.
    runtime: Option<Parsed<RuntimeChoice>>,
    /// A container image to use instead of the host's files, or `none`.
    image: Option<Parsed<ImageChoice>>,
    /// A Dockerfile to build the image from, or the keys `context`, `dockerfile`, `target` and `args`, as in Compose. Set only one of `image` and `build`.
    build: Option<Build>,
    /// Which cuda-gdb to use: `auto`, `host`, `12`, `13` or the path of a CUDA toolkit.
    toolchain: Option<Parsed<ToolchainChoice>>,
    /// The URL or the folder of a copy of the conda-forge channel.
    mirror: Option<Parsed<Mirror>>,
    /// The box's network: `host` or `none`.
    network: Option<Parsed<Network>>,
    /// Which `/tmp` the box gets: `auto`, `private` or `host`.
    tmp: Option<Parsed<TmpChoice>>,
    /// A list of paths to mount in the box, each as `SRC[:DST][:ro]`.
    mounts: Option<OneOrMore<MountRequest>>,
    /// A list of device nodes to pass to the box. GPUs and displays are not allowed here.
    devices: Option<OneOrMore<PathBuf>>,
    /// Environment variables, as indented `NAME: value` lines. With no value, yours is forwarded.
    env: Option<Mapping<BTreeMap<String, Option<String>>>>,
    /// Only in the system's file. Its keys are `gpus` (a list), `max_gpus_per_user` (a number) and `max_idle_timeout` (a duration).
    policy: Option<Mapping<PolicySection>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicySection {
    gpus: Option<OneOrMore<GpuId>>,
    max_gpus_per_user: Option<usize>,
    max_idle_timeout: Option<Parsed<TimeLimit>>,
}

impl File {
    /// Fails if two keys conflict. The error is one of those keys, and what was expected.
    pub fn into_settings(self) -> Result<Settings, (&'static str, &'static str)> {
        const ONLY_ONE: &str = "expected only one of gpu, gpu_count and no_gpu";
        let boolean = |Parsed(Boolean(value))| value;
        let named = self.gpu.map(|ids| ids.0).filter(|ids| !ids.is_empty());
        let gpus = match (named, self.gpu_count, self.no_gpu.map(boolean)) {
            (Some(_), Some(_), _) => return Err(("gpu_count", ONLY_ONE)),
            (None, None, Some(true)) => Some(Request::None),
            (_, _, Some(true)) => return Err(("no_gpu", ONLY_ONE)),
            (Some(ids), None, _) => Some(Request::Named(ids)),
            (None, Some(count), _) => Some(Request::Count(count.0)),
            (None, None, Some(false)) => Some(Request::Unstated),
            (None, None, None) => None,
        };
        let image = match (self.image, self.build) {
            (Some(_), Some(_)) => return Err(("build", "expected only one of image and build")),
            (image, build) => image.map(|it| it.0).or(build.map(ImageChoice::Built)),
        };
        Ok(Settings {
            image,
            project: None,
            origins: BTreeMap::new(),
            gpus,
            allow_display: self.allow_display.map(boolean),
            share: self.share.map(|it| it.0),
            wait: self.wait.map(|it| it.0),
            policy: self.policy.map(|Mapping(section)| Policy {
                gpus: section.gpus.map(|it| it.0),
                max_gpus_per_user: section.max_gpus_per_user,
                max_idle_timeout: section.max_idle_timeout.map(|it| it.0),
            }),
            idle_timeout: self.idle_timeout.map(|it| it.0),
            host: self.host.map(|it| it.0),
            sync: self.sync.map(boolean),
            runtime: self.runtime.map(|it| it.0),
            toolchain: self.toolchain.map(|it| it.0),
            mirror: self.mirror.map(|it| it.0),
            network: self.network.map(|it| it.0),
            tmp: self.tmp.map(|it| it.0),
            mounts: self.mounts.map(|it| it.0).unwrap_or_default(),
            devices: self.devices.map(|it| it.0).unwrap_or_default(),
            env: self.env.into_iter().flat_map(|it| it.0).map(Variable::from_entry).collect(),
        })
    }
}
