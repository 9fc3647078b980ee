//! What a plan is made from.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::dump::DUMP_FILE;
use super::image::ImageInputs;
use super::{Task, tmp};
use crate::config::{RuntimeChoice, Settings};
use crate::lease::{SessionId, SessionName};
use crate::probe::driver::Driver;
use crate::probe::facts::PathsToProbe;
use crate::probe::libraries::Environment;
use crate::probe::tmp::real;
use crate::select::gpu::ChosenGpus;
use crate::toolchain::Toolchain;

/// What the user asked for, with the GPUs and tools that were chosen for it.
pub struct PlanInputs {
    pub name: SessionName,
    pub id: SessionId,
    pub cwd: PathBuf,
    /// The user's, with their `--env` settings.
    pub environment: Environment,
    pub settings: Settings,
    pub image: Option<ImageInputs>,
    pub task: Task,
    pub gpus: ChosenGpus,
    /// Absent for a box with no GPU.
    pub driver: Option<Driver>,
    pub tools: Tools,
    /// From the preflight.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Tools {
    pub debugger: Toolchain,
    pub compiler: Option<Toolchain>,
}

impl Tools {
    pub fn each(&self) -> impl Iterator<Item = &Toolchain> {
        [&self.debugger].into_iter().chain(&self.compiler)
    }
}

impl PlanInputs {
    /// What the box's environment starts as. An image gets only the variables that were asked for.
    pub(super) fn inherited_environment(&self) -> Environment {
        let Some(ImageInputs { image, .. }) = &self.image else {
            return self.environment.clone();
        };
        let about_the_user = ["TERM", "COLORTERM", "USER", "LOGNAME"].map(OsString::from);
        let names = about_the_user.iter().chain(self.settings.env.iter().map(|it| &it.name));
        let passed =
            names.filter_map(|name| Some((name.clone(), self.environment.get(name)?.clone())));
        super::environment::with_a_path(
            image.environment.clone().into_iter().chain(passed).collect(),
        )
    }

    pub(super) fn sets(&self, name: &str) -> bool {
        self.settings.env.iter().any(|variable| variable.name == OsStr::new(name))
    }

    /// What must be found out before this can be planned.
    pub fn inquiry(&self) -> PathsToProbe<'_> {
        let project = self.image.as_ref().map(|image| &*image.project);
        let mut needed = vec![project.unwrap_or(&self.cwd).to_owned()];
        needed.extend(self.task.files());
        // A project's file, which can name an image, must not pick files for it by setting variables.
        let mut variables = self.settings.env.clone();
        variables.retain(|variable| project.is_none() || variable.value.is_none());
        needed.extend(tmp::paths_in_variables(&self.environment, &variables));
        if project.is_none() {
            needed.extend(tmp::customary_paths(&self.environment));
        }
        PathsToProbe {
            own_in_tmp: match self.task.editor() {
                // An editor names the program only once the box is open.
                Some(_) => tmp::MOST_SHARED / 4,
                None if self.cwd == real() => usize::MAX,
                None => 0,
            },
            dump_file: self
                .environment
                .get(OsStr::new(DUMP_FILE))
                .filter(|_| {
                    self.sets(DUMP_FILE) && matches!(self.task, Task::Run { dump: Some(_), .. })
                })
                .map(|it| self.cwd.join(it)),
            is_boxed: self.settings.runtime != Some(RuntimeChoice::None),
            devices: &self.settings.devices,
            mounts: &self.settings.mounts,
            origins: &self.settings.origins,
            gpus: self.gpus.gpus(),
            project,
            named: tmp::paths_in_words(self.task.words(), &self.cwd),
            needed,
            promised: self.tools.each().map(|toolchain| toolchain.tool.path.clone()).collect(),
        }
    }
}
