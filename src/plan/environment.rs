//! The box's environment: the user's own, but for its display, its GPUs and its `/tmp`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{PlanInputs, inside};
use crate::config::Variable;
use crate::error::Result;
use crate::probe::gpu::Gpu;
use crate::probe::libraries::Environment;
use crate::probe::tmp::HOME;
use crate::select::gpu::Preemption;

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The user's environment with their `--env` settings, as their program will see it.
pub fn users_environment(mut environment: Environment, set: &[Variable]) -> Result<Environment> {
    for variable in set {
        variable.check()?;
        if let Some(value) = &variable.value {
            environment.insert(variable.name.clone(), value.clone());
        }
    }
    Ok(with_a_path(environment))
}

pub(super) fn with_a_path(mut environment: Environment) -> Environment {
    environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    environment
}

/// The environment, and its differences from the user's in words that give no value away.
pub(super) struct Variables {
    pub environment: Environment,
    pub changes: Vec<String>,
}

impl Variables {
    pub fn new(wish: &PlanInputs, others_are_hidden: bool, bin: &Path, tmpdir: &Path) -> Self {
        let passed = wish.settings.env.iter().map(|it| format!("{} is passed", it.name.display()));
        let mut variables =
            Self { environment: wish.inherited_environment(), changes: passed.collect() };
        for name in Variable::DISPLAY {
            variables.unset(name);
        }
        variables
            .set("CUDA_VISIBLE_DEVICES", visible_devices(&wish.gpus.gpus(), others_are_hidden));
        variables.set("NVIDIA_VISIBLE_DEVICES", "void");
        variables.set("TMPDIR", tmpdir);
        if wish.gpus.statuses().iter().any(|it| it.preemption == Some(Preemption::Software)) {
            variables.set("CUDA_DEBUGGER_SOFTWARE_PREEMPTION", "1");
        }
        if wish.image.is_some() && !wish.sets("HOME") {
            variables.set("HOME", HOME);
        }
        // Ahead of any cuda-compat copy in the image, which GeForce cards refuse.
        if wish.image.as_ref().is_some_and(|image| !image.imports.driver.is_empty()) {
            variables.prepend("LD_LIBRARY_PATH", inside::DRIVER.as_ref());
        }
        variables.prepend("PATH", bin);
        variables
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        let value = value.into();
        self.changes.push(format!("{name}={}", value.display()));
        self.environment.insert(name.into(), value);
    }

    pub fn unset(&mut self, name: &str) {
        let removed = self.environment.remove(OsStr::new(name));
        self.changes.extend(removed.map(|_| format!("{name} is unset")));
    }

    pub fn prepend(&mut self, name: &str, directory: &Path) {
        let list = self.environment.entry(name.into()).or_default();
        // An empty entry would stand for the working directory.
        let separator = if list.is_empty() { "" } else { ":" };
        *list = [directory.as_os_str(), list].join(OsStr::new(separator));
        self.changes.push(format!("{name} starts with {}", directory.display()));
    }

    /// Under cuda-gdb an MPS client waits for all the others, which looks like a hang. So a box
    /// joins the host's server only on request. Returns a note if the user may expect otherwise.
    pub fn keep_from_mps(
        &mut self,
        wish: &PlanInputs,
        is_in_view: bool,
        own: &Path,
    ) -> Option<String> {
        const MPS: &str = "CUDA_MPS_PIPE_DIRECTORY";
        if wish.sets(MPS) {
            return Some(
                "the box may join an MPS server: cuda-gdb then waits for its clients".into(),
            );
        }
        let was_set = self.environment.contains_key(OsStr::new(MPS));
        if was_set || is_in_view {
            self.set(MPS, own.join("mps"));
        }
        was_set.then(|| format!("the box stays out of your MPS server; --env {MPS} joins it"))
    }
}

/// Numbers where possible, since some frameworks read this variable as integers.
fn visible_devices(gpus: &[&Gpu], others_are_hidden: bool) -> String {
    let by_number = others_are_hidden && gpus.iter().all(|gpu| gpu.mig.is_none());
    let names: Vec<_> = if by_number {
        (0..gpus.len()).map(|number| number.to_string()).collect()
    } else {
        gpus.iter().flat_map(|gpu| &gpu.uuid).map(ToString::to_string).collect()
    };
    names.join(",")
}
