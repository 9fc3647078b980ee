//! What the verbs that open a box share: probe, decide, then execute or print the plan.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::claim::{self, Claim};
use super::survey::Survey;
use crate::cli::BoxOptions;
use crate::config;
use crate::error::{Error, Result};
use crate::gpu::{Chosen, Request};
use crate::host::libraries::Environment;
use crate::host::machine::Machine;
use crate::host::program::Program;
use crate::host::surroundings::Surroundings;
use crate::host::user;
use crate::lease::{self, Badge, Session};
use crate::plan::{self, Plan, Preflight, Task, Tools, Wish};
use crate::session::{self, Inherited, Standing};
use crate::settings::{Settings, Wait};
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
        let cwd = user::working_directory()?;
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
        let badge = Badge::new(self.options.name.clone(), task.program());
        self.check_name(&badge)?;
        // Left alone, a laptop's GPU stays asleep and a broken driver is no obstacle.
        let is_wanted = self.settings.gpus != Some(Request::None);
        let machine = if is_wanted { Machine::probe()? } else { Machine::default() };
        let mut survey = Survey::new(machine, &self.settings);
        if self.options.dry_run {
            let gpus = claim::choose_now(&mut survey)?;
            return ui::report(self.plan(&task, &badge, &survey, gpus)?.describe()).map(|()| 0);
        }
        let Claim { gpus, lease } = self.claim(&task, &badge, &mut survey)?;
        let worn = badge.wear()?;
        let plan = self.plan(&task, &badge, &survey, gpus)?;
        session::run(&plan, Standing { badge: worn, lease }, &self.inherited, self.ui)
    }

    /// `exec`, `attach` and `stop` go by name.
    fn check_name(&self, badge: &Badge) -> Result<()> {
        let is_twin = |other: &Session| other.is_own() && other.badge.name == badge.name;
        if self.options.name.is_some() && lease::sessions().iter().any(is_twin) {
            return Err(Error::new(format!("you already have a session named {}", badge.name))
                .hint(format!("choose another name, or end it: cudabox stop {}", badge.name)));
        }
        Ok(())
    }

    fn claim(&self, task: &Task, badge: &Badge, survey: &mut Survey) -> Result<Claim> {
        if let Some(claim) = claim::attempt(survey, badge, None)? {
            return Ok(claim);
        }
        match (survey.when_vacated().try_to_choose(), self.settings.wait.unwrap_or_default()) {
            (Ok(gpus), wait @ (Wait::For(_) | Wait::Forever)) => {
                // Whatever else is wrong should come out before the wait, not after it.
                self.plan(task, badge, survey, gpus)?;
                claim::queue(survey, badge, wait, self.ui)
            }
            _ => Err(claim::refusal(survey)),
        }
    }

    fn plan(&self, task: &Task, badge: &Badge, survey: &Survey, gpus: Chosen) -> Result<Plan> {
        let target =
            Target { driver: survey.machine.driver.clone(), capabilities: gpus.capabilities() };
        let tools = self.tools(task, &target)?;
        let warnings = match (task, &target.driver) {
            (Task::Debug(_), Some(driver)) if !target.capabilities.is_empty() => {
                let preflight = Preflight::probe(driver, task.debuggee(), &self.environment);
                preflight.verdict(&target.capabilities)?
            }
            _ => Vec::new(),
        };
        let wish = Wish {
            name: badge.name.clone(),
            id: badge.id,
            cwd: self.cwd.clone(),
            environment: self.environment.clone(),
            settings: self.settings.clone(),
            task: task.clone(),
            gpus,
            tools,
            warnings,
        };
        let surroundings = Surroundings::probe(&wish.inquiry())?;
        Plan::new(wish, surroundings)
    }

    fn tools(&self, task: &Task, target: &Target) -> Result<Tools> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        let compiler = task.source().map(|_| toolchain::compiler(&debugger, target, self.ui));
        Ok(Tools { compiler: compiler.transpose()?, debugger })
    }
}
