//! The inputs of a plan, which holds every decision about a box.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

use super::image::ImageInputs;
use super::{SessionPaths, Workload, environment, tmp, tmpdir};
use crate::config::{RuntimeChoice, Settings};
use crate::error::Error;
use crate::lease::SessionInfo;
use crate::probe::facts::{HostFacts, PathsToProbe};
use crate::probe::gpu::Release;
use crate::probe::libraries::Environment;
use crate::probe::storage::StoreRoot;
use crate::select::gpu::ChosenGpus;

/// What the user asked for, with the GPUs, the tools and the image that were chosen for it.
pub struct PlanInputs<'a> {
    pub session: &'a SessionInfo,
    pub store: &'a StoreRoot,
    pub uid: u32,
    /// From `user::login_name`.
    pub user_name: String,
    pub cwd: PathBuf,
    /// The user's environment, with their `--env` settings applied.
    pub environment: &'a Environment,
    pub settings: &'a Settings,
    pub workload: &'a Workload,
    pub placement: Placement,
    pub runtime: RuntimeChoice,
    /// Why bubblewrap cannot be used, if `--runtime auto` has fallen back to `runtime`.
    pub obstacle: Option<Error>,
    /// The newest CUDA release that the driver supports. Absent for a box with no GPU.
    pub driver: Option<Release>,
    pub image: Option<ImageInputs>,
    pub gpus: ChosenGpus,
    pub tools: Tools,
    /// From the preflight checks.
    pub warnings: Vec<String>,
}

/// What kind of session is being planned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Ordinary,
    /// The session runs inside another session, and uses that session's GPUs.
    Nested,
    /// The session is a container that outlives cudabox, so it shares no temporary files with the
    /// host.
    Devcontainer,
}

#[derive(Clone, Debug)]
pub struct Tools {
    pub debugger: ToolFiles,
    pub compiler: Option<ToolFiles>,
    /// The C++ compiler that nvcc must use in place of the host's.
    pub host_compiler: Option<ToolFiles>,
}

impl Tools {
    pub fn all(&self) -> impl Iterator<Item = &ToolFiles> {
        [&self.debugger].into_iter().chain(&self.compiler).chain(&self.host_compiler)
    }
}

/// Where a cuda-gdb or an nvcc is on the host.
#[derive(Clone, Debug)]
pub struct ToolFiles {
    pub path: PathBuf,
    /// The directory above the tool's `bin`.
    pub root: PathBuf,
    /// The programs that go on the box's `PATH`: each one's name, and its path.
    pub programs: Vec<(&'static str, PathBuf)>,
    pub release: Release,
    pub is_pinned: bool,
    /// The libraries that it loads. They are listed only for a host's tool in an image.
    pub libraries: Vec<PathBuf>,
    /// For `--dry-run`.
    pub description: String,
}

impl fmt::Display for ToolFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl PlanInputs<'_> {
    /// The facts that must be gathered before a plan can be made.
    pub fn paths_to_probe(&self) -> PathsToProbe<'_> {
        PathsToProbe {
            hides_devices: self.runtime != RuntimeChoice::None,
            uses_landlock: self.runtime == RuntimeChoice::Landlock,
            devices: &self.settings.devices,
            mounts: &self.settings.mounts,
            origins: &self.settings.origins,
            gpus: self.gpus.gpus(),
            project: self.image.as_ref().map(|image| &*image.project),
            paths: if self.has_namespaces() { tmp::paths_to_probe(self) } else { Vec::new() },
            tmpdir: self.variable("TMPDIR").map(|path| self.cwd.join(path)),
            temporary_entries: tmpdir::entries_to_probe(self),
        }
    }

    pub(super) fn wants_jetson(&self, facts: &HostFacts) -> bool {
        facts.is_jetson && self.settings.wants_gpu()
    }

    pub(super) fn has_namespaces(&self) -> bool {
        self.runtime.has_namespaces()
    }

    pub(super) fn paths(&self) -> SessionPaths {
        SessionPaths::new(&self.store.path, &self.session.name, self.session.id)
    }

    /// The value of one of the user's variables, unless it is empty.
    pub(super) fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(OsStr::new(name)).filter(|value| !value.is_empty())
    }

    /// Whether the user, and not a project's file, has passed `LD_LIBRARY_PATH`.
    pub(super) fn has_own_library_path(&self) -> bool {
        let last = self.settings.env.iter().rfind(|it| it.name == environment::LIBRARY_PATH);
        last.is_some_and(|it| !it.is_from_project)
            && self.variable(environment::LIBRARY_PATH).is_some()
    }

    /// The box's environment before cudabox changes it. A box that runs an image starts with the
    /// image's variables. Of the user's variables, it gets only those in `--env` and
    /// `always_passed`.
    pub(super) fn starting_environment(&self) -> Environment {
        let Some(ImageInputs { image, .. }) = &self.image else {
            return self.environment.clone();
        };
        let always_passed = ["TERM", "COLORTERM", "USER", "LOGNAME"].map(OsString::from);
        let names = always_passed.iter().chain(self.settings.env.iter().map(|it| &it.name));
        let passed =
            names.filter_map(|name| Some((name.clone(), self.environment.get(name)?.clone())));
        environment::with_default_path(
            image.environment.clone().into_iter().chain(passed).collect(),
        )
    }
}
