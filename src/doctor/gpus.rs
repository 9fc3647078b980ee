//! Checks the driver, its files and each GPU.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Report, Status};
use crate::error::{Error, Result};
use crate::probe::driver::{self, Driver};
use crate::probe::libraries::Environment;
use crate::probe::machine::Machine;
use crate::probe::{devices, wrong_library};
use crate::select::gpu::{ChosenGpus, GpuStatus, State};
use crate::text::listed;

impl Report {
    /// Checks the driver, and returns the machine. If the driver does not work, the returned
    /// machine has no GPU.
    pub(super) fn driver(
        &mut self,
        machine: Result<Machine>,
        environment: &Environment,
    ) -> Machine {
        if devices::is_jetson() {
            let problem = Error::new("cudabox is untested here, and takes no lease")
                .hint("to debug kernels, join the group debug");
            self.add("Jetson", Status::Warning, problem);
            return Machine::default();
        }
        let found = machine.and_then(|machine| match machine.driver.clone() {
            Some(driver) => Ok((driver, machine)),
            None => Err(Error::new("this machine has no NVIDIA GPU, so only host code can run")
                .hint("debug kernels on another machine: add --host NAME")),
        });
        let describe = |(it, _): &(Driver, _)| format!("{}, up to CUDA {}", it.version, it.cuda);
        let Some((driver, machine)) = self.required("driver", found, describe) else {
            return Machine::default();
        };
        match driver.check_cuda(environment, &Vec::from_iter(&machine.gpus)) {
            Some(error) => self.add("libcuda", Status::Failed, error),
            None => self.library(&driver, driver::CUDA, environment),
        }
        if driver.has_separate_debugger() {
            self.library(&driver, driver::DEBUGGER, environment);
        }
        if devices::is_wsl() {
            let problem = Error::new("a box cannot hide a GPU here").hint(
                "debugging also needs EnableInterface=1 under the Windows registry key \
                 HKLM\\SOFTWARE\\NVIDIA Corporation\\GPUDebugger",
            );
            self.add("WSL2", Status::Warning, problem);
        }
        machine
    }

    fn library(&mut self, driver: &Driver, name: &str, environment: &Environment) {
        let check = name.trim_end_matches(".so.1");
        let found = driver.library(name, environment).and_then(|path| path.canonicalize().ok());
        let Some(path) = found else {
            return self.add(check, Status::Failed, driver.lacks(name));
        };
        if wrong_library::version_of(&path).is_some_and(|version| version != driver.version) {
            let problem =
                format!("{} does not belong to driver {}", path.display(), driver.version);
            let hint =
                "unless that is intended, remove its directory from LD_LIBRARY_PATH, or reboot";
            return self.add(check, Status::Warning, Error::new(problem).hint(hint));
        }
        self.ok(check, path.display().to_string());
    }

    /// Returns the GPUs that a box would get.
    pub(super) fn gpus(
        &mut self,
        statuses: &[GpuStatus],
        choice: Result<ChosenGpus>,
    ) -> ChosenGpus {
        for status in statuses {
            let (gpu, state) = (&status.gpu, status.state());
            let detail = format!("{}, {state}: {}", gpu.name, status.reason());
            let is_dead = state == State::Unusable && gpu.facts.is_err();
            let dead = Error::new(&detail)
                .hint("check that you may open /dev/nvidia*; if so, `dmesg | grep NVRM` shows why");
            self.optional(
                format!("GPU {}", gpu.label()),
                if is_dead { Err(dead) } else { Ok(detail) },
            );
        }
        if statuses.is_empty() {
            return ChosenGpus::default();
        }
        let choice = choice.and_then(|chosen| match chosen.gpus().as_slice() {
            [] => Err(Error::new("a box would get no GPU")
                .hint("unset CUDA_VISIBLE_DEVICES, and any `no_gpu` setting")),
            _ => Ok(chosen),
        });
        let labels =
            |it: &ChosenGpus| format!("GPU {}", listed(it.gpus().iter().map(|it| it.label())));
        let Some(chosen) = self.required("choice", choice, labels) else {
            return ChosenGpus::default();
        };
        devices::make_missing(&chosen.gpus());
        let nodes = devices::for_gpus(&chosen.gpus()).and_then(|nodes| {
            nodes.iter().try_for_each(|node| devices::check(node)).map(|()| nodes)
        });
        self.required("devices", nodes, |nodes| listed(nodes.iter().map(|node| with_mode(node))));
        chosen
    }
}

fn with_mode(node: &Path) -> String {
    let mode = node.metadata().map_or(0, |file| file.mode() & 0o777);
    format!("{} ({mode:o})", node.display())
}
