//! Sets up a devcontainer. At each start its `initializeCommand`, [`prepare`], chooses its GPUs and
//! writes its Compose file.

mod choice;
mod compose_files;
mod convert;
mod files;
mod init;
mod mounts;
mod service;
mod state;
mod workspace;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use self::files::PREPARE_VERB;
pub use self::init::init;
use self::state::DevcontainerState;
use crate::config::{Files, Settings, TmpChoice};
use crate::error::{Context, Result};
use crate::init::devcontainer::{StartPermit, VERB};
use crate::launch::{Invocation, Launch};
use crate::plan::{Image, Plan};
use crate::probe::devices;
use crate::probe::mounts::{Mount, MountRequest};
use crate::runtime::{Connection, Engine, Service};
use crate::ui::Ui;

/// The only variables that go into the Compose file. Users set any others with `remoteEnv` in
/// `devcontainer.json`.
const VARIABLES: [&str; 8] = [
    "CUDBG_USE_LEGACY_DEBUGGER",
    "CUDA_DEVICE_ORDER",
    "CUDA_DEBUGGER_SOFTWARE_PREEMPTION",
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "NVIDIA_VISIBLE_DEVICES",
    "TMPDIR",
    "USER",
];

/// The arguments of [`prepare`]. Users have them in their `devcontainer.json`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The editor's path to the working directory, which may contain symbolic links.
    #[arg(default_value = ".")]
    opened_as: PathBuf,
    #[arg(long, default_value = files::SERVICE)]
    service: String,
    /// The project's own Compose files decide the container's network.
    #[arg(long)]
    own_network: bool,
    /// The value of `remoteUser`.
    #[arg(long)]
    user: Option<String>,
    /// The image's own user, whose private directories are opened.
    #[arg(long)]
    image_user: Option<String>,
}

pub fn prepare(configuration: Files, options: &Options) -> Result<()> {
    let opened_as = &options.opened_as;
    let (project, ui) = (configuration.cwd.clone(), Ui::Normal);
    let invocation = Invocation::new(configuration, settings(&project, opened_as), ui)?;
    files::check(&project)?;
    options.user.as_deref().map(files::check_remote_user).transpose()?;
    let state = DevcontainerState::of(&project)?;
    let (name, docker) = (state.compose_project(), Connection::to(Engine::Docker)?);
    let existing = docker.devcontainer(&name)?;
    let failure = format!("cannot write in {}", state.paths.directory().display());
    if !invocation.settings.env.is_empty() {
        ui.notice("`env` does not reach a devcontainer: use remoteEnv in devcontainer.json");
    }

    let mut survey = invocation.survey()?;
    // A running container keeps its GPUs. A start is prepared even so, because the editor may be
    // about to rebuild the container.
    let running = existing.as_ref().filter(|container| container.is_running);
    let gpus = match running {
        Some(_) => choice::same_as_running(&survey, &state),
        None => Some(choice::choose(&mut survey, &state)?),
    };
    let Some(gpus) = gpus else {
        // A rebuilt container would not be allowed these GPUs. So write the previous Compose file
        // again, and permit no new start.
        let compose = state.revoke_permit().context(failure);
        let compose = compose.map_err(|it| it.hint("stop the container, and open it again"))?;
        return files::install_generated(&project, &compose);
    };

    // The project's own Compose file names the image.
    let image = Image { engine: Engine::Docker.choice(), ..Image::default() };
    let launch = Launch::of_devcontainer(&invocation, state.info.clone(), &state.paths.root)?;
    let (mut plan, _toolchains) = launch.prepare(image, &survey, gpus)?;
    if !plan.gpus.statuses().is_empty() {
        plan.layout
            .mounts
            .push(Mount::writable(devices::control(), StartPermit::HOST_CONTROL_NODE));
    }
    state.create_files(&plan)?;
    let mut service = Service::new(&plan, VERB, variables(&plan), options.image_user.as_deref())?;
    if options.own_network {
        service.keys.as_object_mut().map(|keys| keys.shift_remove("network_mode"));
    }
    match existing.as_ref().filter(|container| !container.matches(&service)) {
        Some(outdated) if outdated.is_running => {
            ui.notice("new settings apply once it is rebuilt or stopped")
        }
        Some(outdated) => ui.notice(format!(
            "its GPU, driver or settings have changed, so the container is created again; \
             the old one is saved as the image {}",
            docker.save_and_remove(outdated, &name)?
        )),
        None => {}
    }
    let permit = StartPermit {
        name: state.info.name.to_string(),
        gpus: plan.gpus.lease_requests(),
        max_gpus: survey.permissions.quota.map(|quota| quota.most),
        toolchain: plan.tools.debugger.root.clone(),
        setup: plan.job.setup.clone(),
        predecessor: running.map(|container| container.id.clone()),
    };
    let compose = files::generated(&name, &options.service, &service.keys)?;
    state.grant_permit(&permit, &compose).context(failure)?;
    [plan.launch_line()].iter().chain(&plan.notes).for_each(|line| ui.note(line));
    files::install_generated(&project, &compose)
}

/// The settings that override the configuration files.
fn settings(project: &Path, opened_as: &Path) -> Settings {
    let is_alias = opened_as.is_absolute() && opened_as != project;
    let alias =
        MountRequest { source: project.into(), target: Some(opened_as.into()), read_only: false };
    Settings {
        project: Some(project.into()),
        runtime: Some(Engine::Docker.choice()),
        tmp: Some(TmpChoice::Private),
        mounts: Vec::from_iter(is_alias.then_some(alias)),
        ..Settings::default()
    }
}

fn variables(plan: &Plan) -> Map<String, Value> {
    let chosen =
        plan.job.environment.iter().filter(|(name, _)| VARIABLES.iter().any(|it| name == it));
    chosen
        .map(|(name, value)| (name.display().to_string(), value.display().to_string().into()))
        .collect()
}
