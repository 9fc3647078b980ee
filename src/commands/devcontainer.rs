//! A devcontainer's `initializeCommand`: picks its GPU, and says how it is to be made.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::cli::BoxOptions;
use crate::error::{Context, Result};
use crate::gpu::{Chosen, GpuId, Request, State, Verdict};
use crate::host::mounts::Mount;
use crate::host::surroundings::Surroundings;
use crate::host::{devices, entries, storage, user};
use crate::init::Lodging;
use crate::integrations::devcontainer;
use crate::launch::{Launch, Survey, claim};
use crate::lease::{Badge, Key, SessionId, SessionName};
use crate::plan::{Image, Plan, Site, Task};
use crate::runtime::{Connection, Engine, Service};
use crate::settings::RuntimeChoice;
use crate::ui::Ui;

/// What was decided for the container's latest start, in its directory.
const LODGING: &str = "lodging.json";
const COMPOSE: &str = "compose.yaml";

pub fn prepare() -> Result<()> {
    let (options, ui) = (BoxOptions::default(), Ui::Normal);
    let mut launch = Launch::begin(&options)?;
    let project = launch.cwd().to_owned();
    devcontainer::check(&project)?;
    // The image is named in the project's own Compose file.
    let engine = RuntimeChoice::Docker;
    launch.image = Some(Image {
        name: String::new(),
        id: String::new(),
        engine,
        environment: Default::default(),
    });
    (launch.settings.project, launch.settings.runtime) = (Some(project.clone()), Some(engine));

    let badge = badge(&project);
    let site = Site::new(&root()?, &badge.name, badge.id);
    let (directory, name) = (site.directory(), format!("cudabox-{}-{}", user::uid(), badge.id));
    let docker = Connection::to(Engine::Docker)?;
    let standing = docker.devcontainer(&name)?;
    let failure = format!("cannot write in {}", directory.display());

    let mut survey = launch.survey()?;
    let mut may_start = true;
    if standing.as_ref().is_some_and(|container| container.is_running) {
        let mut later = survey.when_vacated();
        later.request = Request::Named(named(&later, &last_gpus(&site), |_| true));
        may_start = later.try_to_choose().is_ok();
    } else {
        let gpus = choose(&mut survey, &site)?;
        let plan = plan(&launch, &badge, &survey, gpus, &site)?;
        let _in_use = plan.tools.debugger.provide(plan.mirror.as_ref(), ui)?;
        crate::session::lay_out(&plan).context(&failure)?;
        fs::create_dir_all(directory.join(Site::SOCKET)).context(&failure)?;

        let ours = plan.job.environment.iter().filter(|(name, _)| SET.iter().any(|it| name == it));
        let ours = ours
            .map(|(name, value)| (name.display().to_string(), value.display().to_string().into()));
        let service = Service::new(&plan, "box-lodger", ours.collect())?;
        if let Some(stale) = standing.filter(|container| !container.fits(&service)) {
            let image = docker.retire(&stale, &name)?;
            ui.notice(format!("the GPU or the driver has changed, so the container is made anew; the old one is saved as the image {image}"));
        }
        let lodging = Lodging {
            name: badge.name.to_string(),
            gpus: plan.gpus.wants(),
            most_gpus: survey.allowance.quota.map(|quota| quota.most),
            toolchain: plan.tools.debugger.root().to_owned(),
            job: crate::wire::Job { environment: Default::default(), ..plan.job.clone() },
        };
        let lodging = serde_json::to_vec(&lodging).context(&failure)?;
        fs::write(directory.join(LODGING), lodging).context(&failure)?;
        fs::write(directory.join(COMPOSE), devcontainer::generated(&name, &service.keys)?)
            .context(&failure)?;
        [plan.headline()].iter().chain(&plan.notes).for_each(|line| ui.note(line));
    }
    // A running container keeps its GPU, but may be about to be rebuilt.
    let renew = || {
        let _ = fs::remove_file(permit(&directory));
        if may_start {
            fs::write(permit(&directory), fs::read(directory.join(LODGING))?)?;
        }
        fs::read_to_string(directory.join(COMPOSE))
    };
    let compose =
        renew().context(failure).map_err(|it| it.hint("stop the container, and open it again"))?;
    devcontainer::install_generated(&project, &compose)
}

/// The variables that cudabox itself sets. The user's are for `devcontainer.json` to pass.
const SET: [&str; 6] = [
    "CUDA_DEBUGGER_SOFTWARE_PREEMPTION",
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "NVIDIA_VISIBLE_DEVICES",
    "TMPDIR",
    "USER",
];

/// The same at each start.
fn badge(project: &Path) -> Badge {
    let hash = Sha256::digest(project.as_os_str().as_bytes());
    let id = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
    Badge { id: SessionId(id), ..Badge::new(Some(SessionName::after(project, id as u16)), project) }
}

/// It holds each container's home, so somewhere that is not cleared by age comes first.
fn root() -> Result<PathBuf> {
    let suits =
        |state: &PathBuf| storage::writable(state).is_ok_and(|it| it.local && it.executable);
    let root = user::state_dir()
        .filter(suits)
        .map_or_else(|| storage::scratch_root().map(|it| it.path), Ok)?;
    crate::session::Store::open(&root)?;
    Ok(root.join("devcontainers"))
}

fn permit(directory: &Path) -> PathBuf {
    directory.join(Site::SOCKET).join(Lodging::PERMIT)
}

fn keys(lodging: Lodging) -> impl Iterator<Item = Key> {
    lodging.gpus.into_iter().map(|want| want.gpu)
}

fn last_gpus(site: &Site) -> BTreeSet<Key> {
    let lodging = fs::read(site.directory().join(LODGING)).ok();
    lodging.and_then(|it| serde_json::from_slice(&it).ok()).into_iter().flat_map(keys).collect()
}

/// Those of these GPUs that the machine has and that suit, as a request names them.
fn named(survey: &Survey, gpus: &BTreeSet<Key>, suits: impl Fn(&Verdict) -> bool) -> Vec<GpuId> {
    let verdicts = survey.verdicts().into_iter();
    let found = verdicts.filter(|verdict| gpus.contains(&Key::of(&verdict.gpu)) && suits(verdict));
    found.filter_map(|verdict| verdict.gpu.uuid).map(|uuid| GpuId::Uuid(uuid.0)).collect()
}

/// Its last GPUs if they are still free, which spares the container; else any that the user's
/// other devcontainers are not about to take; else any.
fn choose(survey: &mut Survey, site: &Site) -> Result<Chosen> {
    let usual = claim::choose_now(survey)?;
    let others =
        entries(site.root.join(Site::SESSIONS)).into_iter().filter(|it| *it != site.directory());
    let mut politely = survey.clone();
    politely.set_aside(others.filter_map(|it| Lodging::read(&permit(&it))).flat_map(keys));

    let again = named(&politely, &last_gpus(site), |verdict| verdict.state() == State::Free);
    if !again.is_empty() && again.len() == usual.gpus().len() && !survey.lists_gpus() {
        politely.request = Request::Named(again);
    }
    Ok(politely.try_to_choose().unwrap_or(usual))
}

fn plan(
    launch: &Launch,
    badge: &Badge,
    survey: &Survey,
    gpus: Chosen,
    site: &Site,
) -> Result<Plan> {
    devices::make_missing(&gpus.gpus());
    let task = Task::Run {
        words: vec!["devcontainer".into()],
        program: None,
        is_shell: false,
        dump: None,
    };
    let wish = launch.wish(&task, badge, survey, gpus)?;
    let mut found = Surroundings::probe(&wish.inquiry())?;
    found.scratch.path = site.root.clone();
    let mut plan = Plan::new(wish, found)?;
    plan.layout
        .devices
        .iter()
        .filter(|it| devices::is_nvidia(it))
        .try_for_each(|it| devices::check(it))?;
    if !plan.gpus.verdicts().is_empty() {
        plan.layout.mounts.push(Mount::writable(devices::control(), Lodging::LEASES));
    }
    Ok(plan)
}
