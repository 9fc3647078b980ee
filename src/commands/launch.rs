//! What the verbs that open a box share: probe, decide, then execute or print the plan.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::survey::Survey;
use crate::cli::BoxOptions;
use crate::config;
use crate::error::{Context, Result};
use crate::gpu::Request;
use crate::host::devices;
use crate::host::libraries::Environment;
use crate::host::machine::Machine;
use crate::host::program::Program;
use crate::host::surroundings::Surroundings;
use crate::plan::{self, Plan, Preflight, Task, Tools, Wish};
use crate::session::{self, Inherited};
use crate::settings::{SessionName, Settings};
use crate::toolchain::{self, Target};
use crate::ui::{self, Ui};

pub struct Launch<'a> {
    options: &'a BoxOptions,
    inherited: Inherited,
    cwd: PathBuf,
    pub settings: Settings,
    pub environment: Environment,
    ui: Ui,
}

impl<'a> Launch<'a> {
    pub fn begin(options: &'a BoxOptions) -> Result<Self> {
        let inherited = Inherited::capture();
        let ui = options.ui();
        let cwd = env::current_dir()
            .context("cannot tell the working directory")
            .map_err(|error| error.hint("it may have been removed: cd to one that exists"))?;
        let settings = config::load(&cwd, ui)?.then(options.settings().anchored(&cwd));
        let environment = plan::users_environment(env::vars_os().collect(), &settings.env)?;
        Ok(Self { options, inherited, cwd, settings, environment, ui })
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    pub fn program(&self, name: &OsStr) -> Result<Program> {
        Program::probe(name, &self.cwd, &self.environment)
    }

    pub fn finish(self, task: Task) -> Result<u8> {
        // Left alone, a laptop's GPU stays asleep and a broken driver is no obstacle.
        let is_wanted = self.settings.gpus != Some(Request::None);
        let survey = Survey::of(if is_wanted { Machine::probe()? } else { Machine::default() });
        let gpus = survey.choose(&self.settings)?;
        let target = Target { driver: survey.machine.driver, capabilities: gpus.capabilities() };
        let tools = self.tools(&task, &target)?;
        let warnings = match (&task, &target.driver) {
            (Task::Debug(_), Some(driver)) if !target.capabilities.is_empty() => {
                let preflight = Preflight::probe(driver, task.debuggee(), &self.environment);
                preflight.verdict(&target.capabilities)?
            }
            _ => Vec::new(),
        };
        if !self.options.dry_run {
            devices::make_missing(&gpus.gpus());
        }

        let name = self.options.name.clone();
        let wish = Wish {
            name: name.unwrap_or_else(|| SessionName::after(task.program(), fastrand::u16(..))),
            salt: fastrand::u32(..),
            cwd: self.cwd,
            environment: self.environment,
            settings: self.settings,
            task,
            gpus,
            tools,
            warnings,
        };
        let surroundings = Surroundings::probe(&wish.inquiry())?;
        let plan = Plan::new(wish, surroundings)?;
        if self.options.dry_run {
            return ui::report(plan.describe()).map(|()| 0);
        }
        session::run(&plan, &self.inherited, self.ui)
    }

    fn tools(&self, task: &Task, target: &Target) -> Result<Tools> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        let compiler = task.source().map(|_| toolchain::compiler(&debugger, target, self.ui));
        Ok(Tools { compiler: compiler.transpose()?, debugger })
    }
}
