//! What the verbs that open a box share: probe, decide, then execute or print the plan.

pub mod claim;
mod survey;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use self::claim::Claim;
pub use self::survey::Survey;
use crate::cli::BoxOptions;
use crate::error::{Error, Result};
use crate::gpu::{Chosen, Request};
use crate::host::imports::{self, Imports};
use crate::host::libraries::Environment;
use crate::host::machine::Machine;
use crate::host::prerequisites::Prerequisites;
use crate::host::program::{self, Program};
use crate::host::surroundings::Surroundings;
use crate::host::user;
use crate::lease::{self, Badge, Session};
use crate::plan::{self, Image, ImageWish, Instrument, Plan, Subject, Task, Tools, Wish};
use crate::session::{self, Inherited, Standing};
use crate::settings::{ImageChoice, Settings, Wait};
use crate::toolchain::{self, InUse, Target, Toolchain};
use crate::ui::{self, Ui};
use crate::{config, images};

pub struct Launch<'a> {
    options: &'a BoxOptions,
    inherited: Inherited,
    cwd: PathBuf,
    pub settings: Settings,
    pub environment: Environment,
    pub image: Option<Image>,
    /// Where the session's directory goes, if not in the usual store.
    pub root: Option<PathBuf>,
    ui: Ui,
}

impl<'a> Launch<'a> {
    pub fn begin(options: &'a BoxOptions) -> Result<Self> {
        let inherited = Inherited::capture();
        let ui = options.ui();
        let cwd = user::working_directory()?;
        let settings = config::load(&cwd, ui)?.then(options.settings().anchored(&cwd));
        let environment = plan::users_environment(env::vars_os().collect(), &settings.env)?;
        Ok(Self { options, inherited, cwd, settings, environment, image: None, root: None, ui })
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    pub fn program(&self, name: &OsStr) -> Result<Program> {
        match self.settings.image.as_ref().unwrap_or(&ImageChoice::None) {
            ImageChoice::None => Program::probe(name, &self.cwd, &self.environment),
            _ => Program::for_image(name, &self.cwd, &self.project()),
        }
    }

    /// `command` is a program, a script or a source, and then its arguments.
    pub fn examination(&self, instrument: Instrument, command: &[OsString]) -> Result<Task> {
        let (name, arguments) = (&command[0], command[1..].to_vec());
        if program::is_source(name) {
            let subject = Subject::Source(program::source(name, &self.cwd)?);
            return Ok(Task::Examine { instrument, subject, arguments });
        }
        let program = self.program(name)?;
        if !program.native {
            let why = Error::new("it is neither a compiled program nor a script with a #! line")
                .hint("name the interpreter first, as in `cudabox debug python train.py`");
            return Err(program::cannot_execute(program.words[0].as_ref(), why));
        }
        Ok(Task::Examine { instrument, subject: Subject::Program(program), arguments })
    }

    pub fn project(&self) -> PathBuf {
        imports::project_directory(self.settings.project.as_deref(), &self.cwd)
    }

    pub fn survey(&self) -> Result<Survey> {
        // Left alone, a laptop's GPU stays asleep and a broken driver is no obstacle.
        let is_wanted = self.settings.gpus != Some(Request::None);
        let machine = if is_wanted { Machine::probe()? } else { Machine::default() };
        Ok(Survey::new(machine, &self.settings))
    }

    pub fn finish(self, task: Task) -> Result<u8> {
        self.carry_out(task).map(|ran| ran.map_or(0, |(status, _)| status))
    }

    /// The command's exit status and the plan that it ran under. Nothing, for a dry run.
    pub fn carry_out(mut self, task: Task) -> Result<Option<(u8, Plan)>> {
        let badge = Badge::new(self.options.name.clone(), task.program());
        self.check_name(&badge)?;
        // Before the survey, which a long pull would outdate.
        if let Some(choice) = &self.settings.image {
            let runtime = self.settings.runtime.unwrap_or_default();
            self.image = images::provide(choice, runtime, self.options.dry_run, self.ui)?;
        }
        let mut survey = self.survey()?;
        if self.options.dry_run {
            let gpus = claim::choose_now(&mut survey)?;
            return ui::report(self.plan(&task, &badge, &survey, gpus)?.describe()).map(|()| None);
        }
        let Claim { gpus, lease } = self.claim(&task, &badge, &mut survey)?;
        let worn = badge.wear()?;
        // Another launch may have been started at the same moment.
        self.check_name(&badge)?;
        let plan = self.plan(&task, &badge, &survey, gpus)?;
        let status =
            session::run(&plan, Standing { badge: worn, lease }, &self.inherited, self.ui)?;
        Ok(Some((status, plan)))
    }

    /// `exec`, `attach` and `stop` go by name.
    fn check_name(&self, badge: &Badge) -> Result<()> {
        let is_twin = |other: &Session| {
            other.is_own() && other.badge.name == badge.name && other.badge.id != badge.id
        };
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
        // A wait would be for the very session that is waiting.
        if Path::new(plan::inside::OWN).exists() {
            return Err(Error::new("this is a box already, and it has no GPU for another")
                .causes(claim::refusal(survey).causes)
                .hint("run the command as it is; cuda-gdb and compute-sanitizer are on PATH"));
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

    pub fn plan(&self, task: &Task, badge: &Badge, survey: &Survey, gpus: Chosen) -> Result<Plan> {
        let wish = self.wish(task, badge, survey, gpus)?;
        let mut surroundings = Surroundings::probe(&wish.inquiry())?;
        if let Some(root) = &self.root {
            surroundings.scratch.path.clone_from(root);
        }
        Plan::new(wish, surroundings)
    }

    fn wish(&self, task: &Task, badge: &Badge, survey: &Survey, gpus: Chosen) -> Result<Wish> {
        let driver = survey.machine.driver.clone().filter(|_| !gpus.verdicts().is_empty());
        let target = Target {
            driver,
            capabilities: gpus.capabilities(),
            is_for_image: self.image.is_some(),
        };
        let tools = self.tools(task, &target)?;
        let warnings = match &target.driver {
            Some(driver) if task.debugs() => {
                let found = Prerequisites::probe(driver, task.executable(), &self.environment);
                plan::preflight(driver, &found, &target.capabilities)?
            }
            _ => Vec::new(),
        };
        let image = self.image.clone().map(|image| {
            let imports = Imports::probe(target.driver.as_ref());
            imports.map(|imports| ImageWish { image, project: self.project(), imports })
        });
        Ok(Wish {
            image: image.transpose()?,
            name: badge.name.clone(),
            id: badge.id,
            cwd: self.cwd.clone(),
            environment: self.environment.clone(),
            settings: self.settings.clone(),
            task: task.clone(),
            gpus,
            driver: target.driver,
            tools,
            warnings,
        })
    }

    /// The debugger that the settings ask for, fetched if need be, for use outside a plan.
    pub fn debugger(&self, target: &Target) -> Result<(Toolchain, Option<InUse>)> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        debugger.provide(self.settings.mirror.as_ref(), self.ui).map(|in_use| (debugger, in_use))
    }

    fn tools(&self, task: &Task, target: &Target) -> Result<Tools> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        if matches!(task, Task::Examine { instrument: Instrument::Sanitizer(_), .. }) {
            check_sanitizer(&debugger, target)?;
        }
        let compiler = task.source().map(|_| toolchain::compiler(&debugger, target, self.ui));
        Ok(Tools { compiler: compiler.transpose()?, debugger })
    }
}

fn check_sanitizer(toolchain: &Toolchain, target: &Target) -> Result<()> {
    if target.capabilities.is_empty() {
        return Err(Error::new("compute-sanitizer needs a GPU, and the box would have none")
            .hint("`cudabox gpus` shows this machine's; --host NAME uses another's"));
    }
    let programs = toolchain.programs_under(toolchain.root());
    if programs.iter().all(|(name, _)| *name != "compute-sanitizer") {
        return Err(Error::new(format!("there is no compute-sanitizer beside {toolchain}"))
            .hint("a pinned toolchain has one: add --toolchain 12 or 13"));
    }
    Ok(())
}
