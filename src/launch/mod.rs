//! What the verbs that open a box share: probe, decide, then execute or print the plan.

pub mod claim;
mod survey;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use self::claim::Claim;
pub use self::survey::GpuSurvey;
use crate::cli::BoxOptions;
use crate::config;
use crate::config::{ImageChoice, Request, Settings, Wait};
use crate::error::{Error, Result};
use crate::images;
use crate::lease::{self, ListedSession, SessionInfo};
use crate::plan::{self, Image, ImageInputs, Instrument, Plan, PlanInputs, Subject, Task, Tools};
use crate::probe::facts::HostFacts;
use crate::probe::imports::{self, Imports};
use crate::probe::libraries::Environment;
use crate::probe::machine::Machine;
use crate::probe::prerequisites::Prerequisites;
use crate::probe::program::{self, Program};
use crate::probe::user;
use crate::select::gpu::ChosenGpus;
use crate::session::{self, Inherited, Standing};
use crate::toolchain::{self, InUse, Target, Toolchain};
use crate::ui::{self, Ui};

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

    pub fn survey(&self) -> Result<GpuSurvey> {
        // Left alone, a laptop's GPU stays asleep and a broken driver is no obstacle.
        let is_wanted = self.settings.gpus != Some(Request::None);
        let machine = if is_wanted { Machine::probe()? } else { Machine::default() };
        Ok(GpuSurvey::new(machine, &self.settings))
    }

    pub fn finish(self, task: Task) -> Result<u8> {
        self.carry_out(task).map(|ran| ran.map_or(0, |(status, _)| status))
    }

    /// The command's exit status and the plan that it ran under. Nothing, for a dry run.
    pub fn carry_out(mut self, task: Task) -> Result<Option<(u8, Plan)>> {
        let info = SessionInfo::new(self.options.name.clone(), task.program());
        self.check_name(&info)?;
        // Before the survey, which a long pull would outdate.
        if let Some(choice) = &self.settings.image {
            let runtime = self.settings.runtime.unwrap_or_default();
            self.image = images::provide(choice, runtime, self.options.dry_run, self.ui)?;
        }
        let mut survey = self.survey()?;
        if self.options.dry_run {
            let gpus = claim::choose_now(&mut survey)?;
            return ui::report(self.plan(&task, &info, &survey, gpus)?.describe()).map(|()| None);
        }
        let Claim { gpus, lease } = self.claim(&task, &info, &mut survey)?;
        let worn = info.announce()?;
        // Another launch may have been started at the same moment.
        self.check_name(&info)?;
        let plan = self.plan(&task, &info, &survey, gpus)?;
        let status = session::run(&plan, Standing { info: worn, lease }, &self.inherited, self.ui)?;
        Ok(Some((status, plan)))
    }

    /// `exec`, `attach` and `stop` go by name.
    fn check_name(&self, info: &SessionInfo) -> Result<()> {
        let is_twin = |other: &ListedSession| {
            other.is_own() && other.info.name == info.name && other.info.id != info.id
        };
        if self.options.name.is_some() && lease::list_sessions().iter().any(is_twin) {
            return Err(Error::new(format!("you already have a session named {}", info.name))
                .hint(format!("choose another name, or end it: cudabox stop {}", info.name)));
        }
        Ok(())
    }

    fn claim(&self, task: &Task, info: &SessionInfo, survey: &mut GpuSurvey) -> Result<Claim> {
        if let Some(claim) = claim::attempt(survey, info, None)? {
            return Ok(claim);
        }
        // A wait would be for the very session that is waiting.
        if Path::new(plan::inside::OWN).exists() {
            return Err(Error::new("this is a box already, and it has no GPU for another")
                .causes(claim::refusal(survey).causes)
                .hint("run the command as it is; cuda-gdb and compute-sanitizer are on PATH"));
        }
        match (
            survey.after_other_sessions().try_to_choose(),
            self.settings.wait.unwrap_or_default(),
        ) {
            (Ok(gpus), wait @ (Wait::For(_) | Wait::Forever)) => {
                // Whatever else is wrong should come out before the wait, not after it.
                self.plan(task, info, survey, gpus)?;
                claim::queue(survey, info, wait, self.ui)
            }
            _ => Err(claim::refusal(survey)),
        }
    }

    pub fn plan(
        &self,
        task: &Task,
        info: &SessionInfo,
        survey: &GpuSurvey,
        gpus: ChosenGpus,
    ) -> Result<Plan> {
        let wish = self.wish(task, info, survey, gpus)?;
        let mut surroundings = HostFacts::probe(&wish.inquiry())?;
        if let Some(root) = &self.root {
            surroundings.scratch.path.clone_from(root);
        }
        Plan::new(wish, surroundings)
    }

    fn wish(
        &self,
        task: &Task,
        info: &SessionInfo,
        survey: &GpuSurvey,
        gpus: ChosenGpus,
    ) -> Result<PlanInputs> {
        let driver = survey.machine.driver.clone().filter(|_| !gpus.statuses().is_empty());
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
            imports.map(|imports| ImageInputs { image, project: self.project(), imports })
        });
        Ok(PlanInputs {
            image: image.transpose()?,
            name: info.name.clone(),
            id: info.id,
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
