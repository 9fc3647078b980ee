//! A devcontainer's `initializeCommand`: picks its GPU, and says how it is to be made.

mod berth;
mod choice;
mod files;

use self::berth::Berth;
pub use self::files::write;
use crate::cli::BoxOptions;
use crate::error::{Context, Result};
use crate::host::devices;
use crate::host::mounts::Mount;
use crate::init::Lodging;
use crate::launch::{Launch, Survey};
use crate::plan::{Image, Plan, Task};
use crate::runtime::{Connection, Engine, Service};
use crate::session;
use crate::ui::Ui;
use crate::wire::Job;

/// The variables that cudabox itself sets. The user's are for `devcontainer.json` to pass.
const SET: [&str; 6] = [
    "CUDA_DEBUGGER_SOFTWARE_PREEMPTION",
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "NVIDIA_VISIBLE_DEVICES",
    "TMPDIR",
    "USER",
];

pub fn prepare() -> Result<()> {
    let (options, ui) = (BoxOptions::default(), Ui::Normal);
    let launch = Launch::begin(&options)?;
    let project = launch.cwd().to_owned();
    files::check(&project)?;
    let berth = Berth::of(&project)?;
    let (name, docker) = (berth.compose_project(), Connection::to(Engine::Docker)?);
    let standing = docker.devcontainer(&name)?;
    let failure = format!("cannot write in {}", berth.site.directory().display());

    let mut survey = launch.survey()?;
    // A running container keeps its GPU, but may be about to be rebuilt.
    let is_running = standing.as_ref().is_some_and(|container| container.is_running);
    if !is_running {
        let plan = plan(launch, &berth, &mut survey)?;
        let _in_use = session::equip(&plan, ui)?;
        berth.lay_out(&plan).context(&failure)?;
        let service = service(&plan)?;
        if let Some(stale) = standing.filter(|container| !container.fits(&service)) {
            let image = docker.retire(&stale, &name)?;
            ui.notice(format!(
                "the GPU or the driver has changed, so the container is made anew; \
                 the old one is saved as the image {image}"
            ));
        }
        let compose = files::generated(&name, &service.keys)?;
        berth.record(&lodging(&plan, &berth, &survey), &compose).context(&failure)?;
        [plan.headline()].iter().chain(&plan.notes).for_each(|line| ui.note(line));
    }
    let compose = berth.renew(!is_running || choice::still_stands(&survey, &berth));
    let compose =
        compose.context(failure).map_err(|it| it.hint("stop the container, and open it again"))?;
    files::install_generated(&project, &compose)
}

fn plan(mut launch: Launch, berth: &Berth, survey: &mut Survey) -> Result<Plan> {
    let engine = Engine::Docker.choice();
    // The image is named in the project's own Compose file.
    launch.image = Some(Image { engine, ..Image::default() });
    launch.settings.project = Some(launch.cwd().to_owned());
    launch.settings.runtime = Some(engine);
    launch.root = Some(berth.site.root.clone());

    let gpus = choice::choose(survey, berth)?;
    devices::make_missing(&gpus.gpus());
    let words = vec!["devcontainer".into()];
    let task = Task::Run { words, program: None, is_shell: false, dump: None };
    let mut plan = launch.plan(&task, &berth.badge, survey, gpus)?;
    if !plan.gpus.verdicts().is_empty() {
        plan.layout.mounts.push(Mount::writable(devices::control(), Lodging::LEASES));
    }
    Ok(plan)
}

fn service(plan: &Plan) -> Result<Service> {
    let ours = plan.job.environment.iter().filter(|(name, _)| SET.iter().any(|it| name == it));
    let ours =
        ours.map(|(name, value)| (name.display().to_string(), value.display().to_string().into()));
    Service::new(plan, "box-lodger", ours.collect())
}

fn lodging(plan: &Plan, berth: &Berth, survey: &Survey) -> Lodging {
    Lodging {
        name: berth.badge.name.to_string(),
        gpus: plan.gpus.wants(),
        most_gpus: survey.allowance.quota.map(|quota| quota.most),
        toolchain: plan.tools.debugger.root().to_owned(),
        job: Job { environment: Default::default(), ..plan.job.clone() },
    }
}
