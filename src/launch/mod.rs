//! The one path from a [`Workload`] to a running [`Session`].
//!
//! The slow steps (pulling an image and fetching tools) come before the lease is taken, so that no
//! GPU is held during them.

pub mod claim;
mod fallback;
mod invocation;
mod nested;
mod survey;
mod tools;

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use self::claim::Claim;
pub use self::invocation::Invocation;
pub use self::survey::GpuSurvey;
use self::tools::Toolchains;
use crate::config::{RuntimeChoice, Wait};
use crate::error::{Error, Result};
use crate::images;
use crate::lease::{SessionInfo, SessionName};
use crate::plan::{
    self, Directories, Image, ImageInputs, Placement, Plan, PlanInputs, SessionPaths, Tool,
    Workload,
};
use crate::probe::facts::HostFacts;
use crate::probe::imports::Imports;
use crate::probe::prerequisites::Prerequisites;
use crate::probe::storage::{self, StoreRoot};
use crate::probe::{devices, user};
use crate::runtime::Runtime;
use crate::select::gpu::ChosenGpus;
use crate::session::{Event, Outcome, Reservations, Session, Started};
use crate::text::duration;
use crate::toolchain::{InUse, Target};

/// A session that has a name and a place on disk, and has not started yet.
pub struct Launch<'a> {
    pub invocation: &'a Invocation,
    pub info: SessionInfo,
    store: StoreRoot,
    placement: Placement,
    /// The user has chosen the session's name, so another session may already have that name.
    has_chosen_name: bool,
    /// What `--runtime auto` stands for, once that is known. An error says why no runtime can make
    /// namespaces here.
    tried_runtime: OnceCell<Result<RuntimeChoice>>,
}

impl<'a> Launch<'a> {
    /// Without a `name`, the session is named after `program`.
    pub fn new(
        invocation: &'a Invocation,
        name: Option<SessionName>,
        program: &Path,
    ) -> Result<Self> {
        Ok(Self {
            invocation,
            has_chosen_name: name.is_some(),
            tried_runtime: OnceCell::new(),
            info: SessionInfo::new(name, program),
            store: storage::store_root()?,
            placement: invocation.outer.as_ref().map_or(Placement::Ordinary, |_| Placement::Nested),
        })
    }

    /// Takes the name and the ID of a detached session, if this is one.
    pub fn detached_as(self, info: Option<SessionInfo>) -> Self {
        Self { info: info.unwrap_or(self.info), ..self }
    }

    /// For a devcontainer, whose name and directory are the same at each start.
    pub fn of_devcontainer(
        invocation: &'a Invocation,
        info: SessionInfo,
        root: &Path,
    ) -> Result<Self> {
        let store = StoreRoot { path: root.into(), ..storage::store_root()? };
        Ok(Self {
            invocation,
            info,
            store,
            placement: Placement::Devcontainer,
            has_chosen_name: false,
            tried_runtime: OnceCell::new(),
        })
    }

    /// The directories that the workload may use.
    pub fn directories(&self) -> Directories {
        SessionPaths::new(&self.store.path, &self.info.name, self.info.id)
            .workload_directories(self.has_namespaces())
    }

    /// Under `--runtime auto`, this must try the runtimes. A workload that does not ask saves that
    /// time, and can still fall back when its box fails to start.
    pub fn has_namespaces(&self) -> bool {
        if self.runtime() == Ok(RuntimeChoice::Auto) && !self.invocation.has_image() {
            self.tried_runtime.get_or_init(fallback::try_runtimes);
        }
        self.runtime().is_ok_and(RuntimeChoice::has_namespaces)
    }

    /// An error says why `--runtime auto` must do without namespaces.
    fn runtime(&self) -> Result<RuntimeChoice> {
        let Invocation { settings, .. } = self.invocation;
        // Jetson's GPU has device nodes that a box would not get.
        let needs_jetson = || devices::is_jetson() && settings.wants_gpu();
        match settings.runtime.unwrap_or_default() {
            RuntimeChoice::Auto if !self.invocation.has_image() && needs_jetson() => {
                Ok(RuntimeChoice::None)
            }
            choice => self.tried_runtime.get().cloned().unwrap_or(Ok(choice)),
        }
    }

    /// Runs the workload to its end.
    pub fn run(&self, workload: &Workload) -> Result<Outcome> {
        let mut session = self.start(workload)?;
        session.next_event(None);
        session.finish()
    }

    /// Like [`Self::run`], but kills the command and fails if it takes longer than `limit`.
    pub fn run_within(&self, workload: &Workload, limit: Duration) -> Result<Outcome> {
        let mut session = self.start(workload)?;
        let event = session.next_event(Some(limit));
        let outcome = session.finish()?;
        if event == Event::TimedOut {
            return Err(Error::new(format!("the box had not finished after {}", duration(limit)))
                .hint("docs/troubleshooting.md lists the causes of a hang"));
        }
        Ok(outcome)
    }

    pub fn start(&self, workload: &Workload) -> Result<Session> {
        let Invocation { settings, ui, .. } = self.invocation;
        self.check_name()?;
        let image = self.image(false)?;
        let candidates = |runtime| Runtime::candidates(runtime, settings.mirror.as_ref(), *ui);
        // This may download bubblewrap, so it comes before the lease.
        let runtimes = image.as_ref().map_or(self.runtime(), |it| Ok(it.engine)).map(candidates);

        let (mut survey, gpus) = self.expected_gpus()?;
        let mut tools =
            Toolchains::choose(self.invocation, workload, target(&survey, &gpus, &image))?;
        let were_installed = tools.are_installed();
        let mut toolchains = tools.install(self.invocation)?;
        // A download takes time, so the GPUs' states may have changed.
        if !were_installed {
            survey = self.invocation.survey()?;
        }

        let Claim { gpus, lease } = match self.try_to_claim(&mut survey)? {
            Some(claim) => claim,
            None => {
                // Make a plan and discard it, so that any other error appears before the wait.
                self.plan(workload, &image, &tools, gpus)?;
                claim::queue(&mut survey, &self.info, settings.wait.unwrap_or_default(), *ui)?
            }
        };
        // The announcement is a socket that makes this session visible to other cudabox processes.
        let announcement = self.info.announce()?;
        // Another launch may have taken the name meanwhile.
        self.check_name()?;
        // The tools were chosen for the expected GPUs, and the launch may have got other models.
        if gpus.capabilities() != tools.target.capabilities {
            tools = Toolchains::choose(self.invocation, workload, target(&survey, &gpus, &image))?;
            toolchains = tools.install(self.invocation)?;
        }
        let mut reservations = Reservations { announcement, lease, toolchains };
        let mut runtimes = runtimes.ok();
        loop {
            let plan = self.plan(workload, &image, &tools, gpus.clone())?;
            check_gpu_nodes(&plan)?;
            let runtimes = runtimes.take().unwrap_or_else(|| candidates(plan.runtime));
            let (error, unused) = match Session::start(&plan, &runtimes, reservations, *ui)? {
                Started::Session(session) => return Ok(*session),
                Started::NoRuntime(error, unused) => (error, unused),
            };
            if plan.runtime != RuntimeChoice::Auto
                || self.tried_runtime.set(Err(error.clone())).is_err()
            {
                let failure = match &runtimes[0] {
                    Runtime::None => Error::new("cannot start the session"),
                    runtime => Error::new(format!("{runtime} cannot make a box")),
                };
                return Err(failure.cause(error.summary()).hints(error.hints));
            }
            reservations = unused;
        }
    }

    /// The plan that [`Self::start`] would execute now. Nothing is fetched, leased or started.
    pub fn dry_run(&self, workload: &Workload) -> Result<Plan> {
        self.check_name()?;
        let image = self.image(true)?;
        let mut survey = self.invocation.survey()?;
        let gpus = claim::choose_now(&mut survey)?;
        let tools = Toolchains::choose(self.invocation, workload, target(&survey, &gpus, &image))?;
        self.plan(workload, &image, &tools, gpus)
    }

    /// Plans a container that another program will start, and fetches its tools.
    pub fn prepare(
        &self,
        image: Image,
        survey: &GpuSurvey,
        gpus: ChosenGpus,
    ) -> Result<(Plan, Vec<InUse>)> {
        let (workload, image) = (Workload::default(), Some(image));
        devices::make_missing(&gpus.gpus());
        let mut tools =
            Toolchains::choose(self.invocation, &workload, target(survey, &gpus, &image))?;
        let toolchains = tools.install(self.invocation)?;
        let plan = self.plan(&workload, &image, &tools, gpus)?;
        check_gpu_nodes(&plan).map(|()| (plan, toolchains))
    }

    /// The GPUs that the launch is expected to get, either now or after waiting. Fails if the
    /// request cannot be met.
    pub fn expected_gpus(&self) -> Result<(GpuSurvey, ChosenGpus)> {
        let mut survey = self.invocation.survey()?;
        if self.placement == Placement::Ordinary && survey.wait_for_ending_holders() {
            survey = self.invocation.survey()?;
        }
        let can_wait = self.invocation.settings.wait.is_some_and(|wait| wait != Wait::No);
        let later = || survey.after_other_sessions().try_to_choose().ok();
        let gpus = match survey.try_to_choose() {
            Ok(gpus) => Some(gpus),
            Err(_) if can_wait || survey.has_incomplete_lease() => later(),
            Err(_) => None,
        };
        let gpus = gpus.ok_or_else(|| claim::refusal(&mut survey))?;
        Ok((survey, gpus))
    }

    fn try_to_claim(&self, survey: &mut GpuSurvey) -> Result<Option<Claim>> {
        if self.placement == Placement::Nested {
            return Ok(Some(Claim { gpus: survey.choose()?, lease: None }));
        }
        let claim = claim::attempt(survey, &self.info, None)?;
        if claim.is_none() && self.invocation.settings.wait.unwrap_or_default() == Wait::No {
            return Err(claim::refusal(survey));
        }
        Ok(claim)
    }

    fn image(&self, is_dry_run: bool) -> Result<Option<Image>> {
        let Invocation { settings, ui, .. } = self.invocation;
        let provide =
            |it| images::provide(it, settings.runtime.unwrap_or_default(), is_dry_run, *ui);
        settings.image.as_ref().map_or(Ok(None), provide)
    }

    fn check_name(&self) -> Result<()> {
        if self.has_chosen_name { self.info.check_name_is_free() } else { Ok(()) }
    }

    /// Gathers the remaining facts, and makes the plan from them.
    fn plan(
        &self,
        workload: &Workload,
        image: &Option<Image>,
        tools: &Toolchains,
        gpus: ChosenGpus,
    ) -> Result<Plan> {
        let Invocation { cwd, settings, environment, .. } = self.invocation;
        let Target { driver, capabilities, .. } = &tools.target;
        let runtime = match (image, self.runtime()) {
            (Some(image), _) => image.engine,
            (None, Ok(runtime)) => runtime,
            (None, Err(error)) => fallback::without_namespaces(&gpus, &error)?,
        };
        let mut warnings = Vec::new();
        if let Some(driver) = driver {
            plan::check_instances(driver, &gpus.gpus())?;
            let is_debugger = workload.tool == Some(Tool::Debugger);
            // Looking for the library takes a millisecond, which a plain command need not pay.
            let may_be_wrong =
                workload.tool.is_some() || environment.contains_key(OsStr::new("LD_LIBRARY_PATH"));
            if may_be_wrong && image.is_none() {
                let wrong = driver.check_cuda(environment, &gpus.gpus());
                warnings.extend(wrong.map(|it| {
                    format!("CUDA will not start: {}; {}", it.message, it.hints.concat())
                }));
            }
            if is_debugger {
                let executable =
                    workload.program().and_then(|program| program.executable.as_deref());
                let executable = executable.or(workload.named_program.as_deref());
                let prerequisites = Prerequisites::probe(driver, executable, environment);
                warnings.extend(plan::preflight(driver, &prerequisites, capabilities)?);
            }
        }
        let image = image.clone().map(|image| {
            let project = self.invocation.project();
            Imports::probe(driver.as_ref()).map(|imports| ImageInputs { image, project, imports })
        });
        let inputs = PlanInputs {
            session: &self.info,
            store: &self.store,
            uid: user::uid(),
            user_name: user::login_name(environment),
            cwd: cwd.clone(),
            environment,
            settings,
            workload,
            placement: self.placement,
            runtime,
            obstacle: self.runtime().err(),
            driver: driver.as_ref().map(|driver| driver.cuda),
            image: image.transpose()?,
            gpus,
            tools: tools.files(),
            warnings,
        };
        Plan::new(&inputs, &HostFacts::probe(&inputs.paths_to_probe())?)
    }
}

/// What the tools must be able to work with.
fn target(survey: &GpuSurvey, gpus: &ChosenGpus, image: &Option<Image>) -> Target {
    Target {
        driver: survey.machine.driver.clone().filter(|_| !gpus.statuses().is_empty()),
        capabilities: gpus.capabilities(),
        is_for_image: image.is_some(),
    }
}

fn check_gpu_nodes(plan: &Plan) -> Result<()> {
    let mut nodes = plan.layout.devices.iter().filter(|node| devices::is_gpu(node));
    nodes.try_for_each(|node| devices::check(node))
}
