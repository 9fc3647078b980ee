//! A devcontainer's `initializeCommand`: picks its GPU, and says how it is to be made.

mod choice;
mod files;
mod state;

use std::path::Path;

pub use self::files::write;
use self::state::DevcontainerState;
use crate::cli::BoxOptions;
use crate::error::{Context, Result};
use crate::init::StartPermit;
use crate::launch::{GpuSurvey, Launch};
use crate::plan::{Image, Plan, Task};
use crate::probe::devices;
use crate::probe::mounts::{Mount, MountRequest};
use crate::protocol::Job;
use crate::runtime::{Connection, Engine, Service};
use crate::select::gpu::ChosenGpus;
use crate::session;
use crate::ui::Ui;

/// The variables that cudabox itself sets. The user's are for `devcontainer.json` to pass.
const SET: [&str; 6] = [
    "CUDA_DEBUGGER_SOFTWARE_PREEMPTION",
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "NVIDIA_VISIBLE_DEVICES",
    "TMPDIR",
    "USER",
];

/// `opened_as` is the editor's path to the working directory, which may lead through links.
pub fn prepare(opened_as: &Path) -> Result<()> {
    let (options, ui) = (BoxOptions::default(), Ui::Normal);
    let launch = Launch::begin(&options)?;
    let project = launch.cwd().to_owned();
    files::check(&project)?;
    let state = DevcontainerState::of(&project)?;
    let (name, docker) = (state.compose_project(), Connection::to(Engine::Docker)?);
    let standing = docker.devcontainer(&name)?;
    let failure = format!("cannot write in {}", state.site.directory().display());
    if !launch.settings.env.is_empty() {
        ui.notice("`env` does not reach a devcontainer: use remoteEnv in devcontainer.json");
    }

    let mut survey = launch.survey()?;
    // A running container keeps its GPU, but may be about to be rebuilt.
    let running = standing.as_ref().filter(|container| container.is_running);
    let gpus = match running {
        Some(_) => choice::keep(&survey, &state),
        None => Some(choice::choose(&mut survey, &state)?),
    };
    let Some(gpus) = gpus else {
        let compose = state.forbid().context(failure);
        let compose = compose.map_err(|it| it.hint("stop the container, and open it again"))?;
        return files::install_generated(&project, &compose);
    };

    let plan = plan(launch, &state, &survey, gpus, opened_as)?;
    let _in_use = session::equip(&plan, ui)?;
    state.lay_out(&plan).context(&failure)?;
    let service = service(&plan)?;
    match standing.as_ref().filter(|container| !container.matches(&service)) {
        Some(stale) if stale.is_running => {
            ui.notice("new settings apply once it is rebuilt or stopped")
        }
        Some(stale) => ui.notice(format!(
            "its GPU, driver or settings have changed, so the container is made anew; \
             the old one is saved as the image {}",
            docker.save_and_remove(stale, &name)?
        )),
        None => {}
    }
    let lodging = StartPermit {
        name: state.info.name.to_string(),
        gpus: plan.gpus.lease_requests(),
        most_gpus: survey.permissions.quota.map(|quota| quota.most),
        toolchain: plan.tools.debugger.root().to_owned(),
        job: Job { environment: Default::default(), ..plan.job.clone() },
        predecessor: running.map(|container| container.id.clone()),
    };
    let compose = files::generated(&name, &service.keys)?;
    state.permit(&lodging, &compose).context(failure)?;
    [plan.headline()].iter().chain(&plan.notes).for_each(|line| ui.note(line));
    files::install_generated(&project, &compose)
}

fn plan(
    mut launch: Launch,
    state: &DevcontainerState,
    survey: &GpuSurvey,
    gpus: ChosenGpus,
    opened_as: &Path,
) -> Result<Plan> {
    let (engine, project) = (Engine::Docker.choice(), launch.cwd().to_owned());
    // The image is named in the project's own Compose file.
    launch.image = Some(Image { engine, ..Image::default() });
    launch.settings.project = Some(project.clone());
    launch.settings.runtime = Some(engine);
    launch.root = Some(state.site.root.clone());
    if opened_as.is_absolute() && opened_as != project {
        let alias =
            MountRequest { source: project, target: Some(opened_as.into()), read_only: false };
        launch.settings.mounts.push(alias);
    }

    devices::make_missing(&gpus.gpus());
    let words = vec!["devcontainer".into()];
    let task = Task::Run { words, program: None, is_shell: false, dump: None };
    let mut plan = launch.plan(&task, &state.info, survey, gpus)?;
    if !plan.gpus.statuses().is_empty() {
        plan.layout.mounts.push(Mount::writable(devices::control(), StartPermit::LEASES));
    }
    Ok(plan)
}

fn service(plan: &Plan) -> Result<Service> {
    let ours = plan.job.environment.iter().filter(|(name, _)| SET.iter().any(|it| name == it));
    let ours =
        ours.map(|(name, value)| (name.display().to_string(), value.display().to_string().into()));
    Service::new(plan, "box-lodger", ours.collect())
}
