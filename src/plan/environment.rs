//! The box's environment: the user's own, except for the display, the GPUs and `TMPDIR`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::tmpdir::{INDUCTOR_CACHE, TmpdirPlan};
use super::{ImageInputs, Placement, PlanInputs};
use crate::config::Variable;
use crate::error::Result;
use crate::probe::cuda_order::are_alike;
use crate::probe::driver;
use crate::probe::facts::HostFacts;
use crate::probe::gpu::{Gpu, Release};
use crate::probe::libraries::Environment;
use crate::protocol::inside;
use crate::select::gpu::Preemption;

/// Set in a session that has no box, so that a nested cudabox can find that session's GPUs.
pub const SESSION_VARIABLE: &str = "CUDABOX_SESSION";
pub(super) const MPS_DIRECTORY: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub(super) const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Applies the user's `--env` settings to their environment.
pub fn user_environment(mut environment: Environment, set: &[Variable]) -> Result<Environment> {
    for variable in set {
        variable.check()?;
        if let Some(value) = &variable.value {
            environment.insert(variable.name.clone(), value.clone());
        }
    }
    Ok(with_default_path(environment))
}

pub(super) fn with_default_path(mut environment: Environment) -> Environment {
    environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    environment
}

/// An environment, and a record of how it was changed.
pub(super) struct Variables {
    pub environment: Environment,
    /// For `--dry-run`. These lines never show the value of a user's variable, which may be secret.
    pub changes: Vec<String>,
}

impl Variables {
    /// Removes the display, and applies the workload's own variables.
    pub fn new(inputs: &PlanInputs) -> Self {
        let passed =
            inputs.settings.env.iter().map(|it| format!("{} is passed", it.name.display()));
        let mut variables =
            Self { environment: inputs.starting_environment(), changes: passed.collect() };
        for name in Variable::DISPLAY {
            variables.unset(name);
        }
        for (name, value) in &inputs.workload.variables {
            match value {
                Some(value) => variables.set(name, value),
                None => variables.unset(name),
            }
        }
        let preloads = inputs.workload.preloads_driver && !inputs.gpus.statuses().is_empty();
        let preload = preloads.then_some(&("LD_PRELOAD", driver::CUDA));
        for (name, options) in inputs.workload.appended_options.iter().chain(preload) {
            variables.append(name, " ", options);
        }
        variables
    }

    pub fn select_gpus(&mut self, inputs: &PlanInputs, facts: &HostFacts) {
        let (gpus, others_are_hidden) =
            (inputs.gpus.gpus(), inputs.has_namespaces() && !facts.is_wsl);
        // A nested launch keeps CUDA_VISIBLE_DEVICES. The outer session has set that variable, and
        // the command that started this launch may have removed GPUs from it.
        let is_inherited = inputs.placement == Placement::Nested
            && inputs.settings.gpus.is_none()
            && !inputs.has_namespaces();
        if !is_inherited && !inputs.wants_jetson(facts) {
            self.set(VISIBLE_DEVICES, visible_devices(&gpus, others_are_hidden));
        }
        // The numbers count the box's cards in NVML's order, and CUDA would put the fastest first.
        if others_are_hidden && !are_alike(gpus.iter().copied()) {
            self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
        if inputs.gpus.capabilities().iter().any(|card| card.is_maxwell())
            && inputs.driver >= Some(Release(11, 8))
        {
            self.set("CUDBG_USE_LEGACY_DEBUGGER", "1");
        }
        self.set("NVIDIA_VISIBLE_DEVICES", "void");
        if inputs.gpus.statuses().iter().any(|it| it.preemption == Some(Preemption::Software)) {
            self.set("CUDA_DEBUGGER_SOFTWARE_PREEMPTION", "1");
        }
        if !inputs.has_namespaces() && inputs.placement == Placement::Ordinary {
            self.set(SESSION_VARIABLE, inputs.session.id.to_string());
        }
    }

    pub fn select_tmpdir(&mut self, tmpdir: &TmpdirPlan) {
        tmpdir.path.iter().for_each(|path| self.set("TMPDIR", path));
        tmpdir.inductor_cache.iter().for_each(|path| self.set(INDUCTOR_CACHE, path));
    }

    pub fn adapt_to_image(&mut self, inputs: &PlanInputs, home: &Path) {
        if !inputs.settings.sets("HOME") {
            self.set("HOME", home);
        }
        let Some(ImageInputs { image, imports, .. }) = &inputs.image else { return };
        // `pip install --user` has put packages in the home of the image's own user.
        let search = image.environment.get(OsStr::new("PATH")).into_iter();
        let user_base =
            search.flat_map(std::env::split_paths).find(|it| it.ends_with(".local/bin"));
        if let Some(base) = user_base.as_deref().and_then(Path::parent)
            && !self.environment.contains_key(OsStr::new("PYTHONUSERBASE"))
        {
            self.set("PYTHONUSERBASE", base);
        }
        // The host's driver must come before any cuda-compat driver in the image, because GeForce
        // cards do not work with cuda-compat. Only the user can know better.
        match inputs.has_own_library_path() {
            _ if imports.driver.is_empty() => {}
            true => self.append(LIBRARY_PATH, ":", inside::DRIVER),
            false => self.prepend(LIBRARY_PATH, inside::DRIVER.as_ref()),
        }
    }

    /// Keeps the box from joining the host's MPS (Multi-Process Service) server, unless the user
    /// asks for that. Under cuda-gdb an MPS client waits for all the other clients, which looks
    /// like a hang.
    ///
    /// Returns a note if the result may surprise the user.
    pub fn avoid_mps(
        &mut self,
        inputs: &PlanInputs,
        sees_default_directory: bool,
        own_directory: &Path,
    ) -> Option<String> {
        if inputs.settings.sets(MPS_DIRECTORY) {
            let note = "the box may join an MPS server: cuda-gdb then waits for its other clients";
            return Some(note.into());
        }
        let was_set = self.environment.contains_key(OsStr::new(MPS_DIRECTORY));
        // The outer session has made this choice already.
        if was_set && inputs.placement == Placement::Nested {
            return None;
        }
        if was_set || sees_default_directory {
            self.set(MPS_DIRECTORY, own_directory.join("mps"));
        }
        was_set.then(|| {
            format!("the box does not use your MPS server; to use it, add --env {MPS_DIRECTORY}")
        })
    }

    fn append(&mut self, name: &str, separator: &str, item: &str) {
        let list = self.environment.entry(name.into()).or_default();
        list.push(if list.is_empty() { "" } else { separator });
        list.push(item);
        self.changes.push(format!("{name} ends with {item}"));
    }

    pub fn prepend(&mut self, name: &str, directory: &Path) {
        let list = self.environment.entry(name.into()).or_default();
        // An empty entry would stand for the working directory.
        let separator = if list.is_empty() { "" } else { ":" };
        *list = [directory.as_os_str(), list].join(OsStr::new(separator));
        self.changes.push(format!("{name} starts with {}", directory.display()));
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        let value = value.into();
        let text = value.to_string_lossy();
        let shown =
            text.split_once('\n').map_or(text.to_string(), |(first, _)| format!("{first} …"));
        self.changes.push(format!("{name}={shown}"));
        self.environment.insert(name.into(), value);
    }

    fn unset(&mut self, name: &str) {
        let removed = self.environment.remove(OsStr::new(name));
        self.changes.extend(removed.map(|_| format!("{name} is unset")));
    }
}

/// The value of `CUDA_VISIBLE_DEVICES`. It has numbers instead of UUIDs where possible, because
/// some frameworks read the variable as integers.
pub(super) fn visible_devices(gpus: &[&Gpu], others_are_hidden: bool) -> String {
    let by_number = others_are_hidden && gpus.iter().all(|gpu| gpu.mig.is_none());
    let names: Vec<_> = if by_number {
        let number = |gpu: &&Gpu| gpus.iter().filter(|other| other.index < gpu.index).count();
        gpus.iter().map(|gpu| number(gpu).to_string()).collect()
    } else {
        gpus.iter().flat_map(|gpu| &gpu.uuid).map(ToString::to_string).collect()
    };
    names.join(",")
}
