//! Holds the settings of a box, and merges them from files and flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{
    HostChoice, ImageChoice, Mirror, Network, RuntimeChoice, TimeLimit, TmpChoice, ToolchainChoice,
    Variable, Wait,
};
use crate::config::{Policy, Request};
use crate::lease::Share;
use crate::probe::mounts::MountRequest;

/// One layer of settings (a file, or the flags), or several layers merged. `None` means "not set".
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub gpus: Option<Request>,
    pub allow_display: Option<bool>,
    pub share: Option<Share>,
    pub wait: Option<Wait>,
    pub idle_timeout: Option<TimeLimit>,
    /// Only the system's file can set this.
    pub policy: Option<Policy>,
    pub host: Option<HostChoice>,
    pub sync: Option<bool>,
    pub runtime: Option<RuntimeChoice>,
    pub image: Option<ImageChoice>,
    /// The directory of the project's file, if there is one.
    pub project: Option<PathBuf>,
    pub toolchain: Option<ToolchainChoice>,
    pub mirror: Option<Mirror>,
    pub network: Option<Network>,
    pub tmp: Option<TmpChoice>,
    pub mounts: Vec<MountRequest>,
    pub devices: Vec<PathBuf>,
    pub env: Vec<Variable>,
    /// The file and line that asked for each mount and device, as a sentence for error messages.
    pub origins: BTreeMap<PathBuf, String>,
}

impl Settings {
    /// False only with `--no-gpu`.
    pub fn wants_gpu(&self) -> bool {
        self.gpus != Some(Request::None)
    }

    /// Merges two layers. The values of `later` override those of `self`, and lists are joined. The
    /// exception is `policy`, which a later layer cannot override.
    pub fn then(self, later: Self) -> Self {
        Self {
            gpus: later.gpus.or(self.gpus),
            allow_display: later.allow_display.or(self.allow_display),
            share: later.share.or(self.share),
            wait: later.wait.or(self.wait),
            idle_timeout: later.idle_timeout.or(self.idle_timeout),
            policy: self.policy.or(later.policy),
            host: later.host.or(self.host),
            sync: later.sync.or(self.sync),
            runtime: later.runtime.or(self.runtime),
            image: later.image.or(self.image),
            project: later.project.or(self.project),
            toolchain: later.toolchain.or(self.toolchain),
            mirror: later.mirror.or(self.mirror),
            network: later.network.or(self.network),
            tmp: later.tmp.or(self.tmp),
            mounts: [self.mounts, later.mounts].concat(),
            devices: [self.devices, later.devices].concat(),
            env: [self.env, later.env].concat(),
            origins: self.origins.into_iter().chain(later.origins).collect(),
        }
    }

    /// How long a detached session may be idle, within the policy's limit.
    pub fn idle_timeout(&self) -> Duration {
        let wanted = self.idle_timeout.unwrap_or(TimeLimit(Duration::from_hours(1)));
        self.policy
            .as_ref()
            .and_then(|it| it.max_idle_timeout)
            .map_or(wanted, |it| it.min(wanted))
            .0
    }

    pub fn has_image(&self) -> bool {
        self.image.as_ref().is_some_and(|image| *image != ImageChoice::None)
    }

    /// Whether `--env` or the key `env` names this variable.
    pub fn sets(&self, name: &str) -> bool {
        self.env.iter().any(|variable| variable.name == name)
    }

    /// Makes every path absolute: a relative path starts at `base`, and `~` is the user's home.
    pub fn anchored(mut self, base: &Path) -> Self {
        let make_absolute = |path: &mut PathBuf| {
            *path = match (path.strip_prefix("~"), dirs::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => base.join(&*path),
            }
        };
        self.mounts.iter_mut().for_each(|mount| make_absolute(&mut mount.source));
        self.devices.iter_mut().for_each(make_absolute);
        if let Some(ToolchainChoice::At(path)) = &mut self.toolchain {
            make_absolute(path);
        }
        if let Some(ImageChoice::Built(build)) = &mut self.image {
            make_absolute(&mut build.context);
            build.resolve_short_form();
        }
        if let Some(Mirror::Folder(path)) = &mut self.mirror {
            make_absolute(path);
        }
        self
    }
}
