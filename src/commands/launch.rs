//! What the verbs that open a box share: probe, decide, then execute or print the plan.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::cli::BoxOptions;
use crate::config;
use crate::error::{Context, Result};
use crate::gpu::{self, Allowance, Chosen, Request, Visible};
use crate::host::libraries::Environment;
use crate::host::machine::Machine;
use crate::host::program::Program;
use crate::host::surroundings::Surroundings;
use crate::plan::{self, Plan, Task, Tools, Wish};
use crate::session::{self, Inherited};
use crate::settings::{SessionName, Settings};
use crate::toolchain::{self, Target};
use crate::ui::{self, Ui};

pub struct Launch<'a> {
    options: &'a BoxOptions,
    inherited: Inherited,
    cwd: PathBuf,
    settings: Settings,
    environment: Environment,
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
        let request = self.settings.gpus.clone().unwrap_or_default();
        // Left alone, a laptop's GPU stays asleep and a broken driver is no obstacle.
        let machine = if request == Request::None { Machine::default() } else { Machine::probe()? };
        let gpus = self.choose(&machine, &request)?;
        let target = Target { driver: machine.driver, capabilities: gpus.capabilities() };
        let tools = self.tools(&task, &target)?;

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
        };
        let surroundings = Surroundings::probe(&wish.inquiry())?;
        let plan = Plan::new(wish, surroundings)?;
        if self.options.dry_run {
            return ui::report(plan.describe()).map(|()| 0);
        }
        session::run(&plan, &self.inherited, self.ui)
    }

    fn choose(&self, machine: &Machine, request: &Request) -> Result<Chosen> {
        let visible = Visible::from_environment(&machine.gpus);
        let verdicts = gpu::judge(&machine.gpus, visible.as_ref());
        let allowance = Allowance { display: self.settings.allow_display == Some(true) };
        let chosen = gpu::choose(&verdicts, request, visible.as_ref(), allowance);
        chosen.map_err(|refusal| refusal.explain(&verdicts, allowance))
    }

    fn tools(&self, task: &Task, target: &Target) -> Result<Tools> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        let compiler = task.source().map(|_| toolchain::compiler(&debugger, target, self.ui));
        Ok(Tools { compiler: compiler.transpose()?, debugger })
    }
}
