//! Makes the *plan*: every decision about a box, as data. A launch executes the plan, and
//! `--dry-run` prints it.
//!
//! Nothing here reads or writes anything: the inputs are a [`PlanInputs`] and a [`HostFacts`].

mod command;
mod describe;
mod environment;
mod image;
mod inputs;
mod layout;
mod named_paths;
mod notes;
mod paths;
mod preflight;
#[cfg(test)]
mod tests;
mod tmp;
mod tmpdir;
mod workload;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use self::command::Commands;
pub use self::environment::{SESSION_VARIABLE, user_environment};
use self::environment::{VISIBLE_DEVICES, Variables, visible_devices};
use self::image::ImagePlan;
pub use self::image::{Image, ImageInputs};
pub use self::inputs::{Placement, PlanInputs, ToolFiles, Tools};
pub use self::layout::Layout;
use self::layout::LayoutInputs;
pub use self::paths::SessionPaths;
pub use self::preflight::{check_instances, preflight};
pub use self::tmp::TmpPlan;
pub use self::tmpdir::LINKED_ENTRIES;
use self::tmpdir::TmpdirPlan;
pub use self::workload::{Directories, InputRewriter, Streams, Subject, Tool, Workload};
use crate::config::{Network, RuntimeChoice, TmpChoice};
use crate::error::{Error, Result};
use crate::lease::{GpuKey, SessionId, SessionName};
use crate::probe::facts::HostFacts;
use crate::protocol::{AttachOptions, Job, SELF_VARIABLE, Setup, inside};
use crate::select::gpu::ChosenGpus;
use crate::text::shell_quoted;

pub struct Plan {
    pub name: SessionName,
    pub id: SessionId,
    pub paths: SessionPaths,
    pub runtime: RuntimeChoice,
    /// The image's name, if there is one.
    pub image: Option<String>,
    pub gpus: ChosenGpus,
    /// The command can use a GPU. On a Jetson, that is not one of `gpus`.
    pub has_gpu: bool,
    pub tools: Tools,
    /// The nodes that Landlock must make impossible to open.
    pub hidden_devices: Vec<PathBuf>,
    /// Empty without namespaces.
    pub layout: Layout,
    /// Absent without namespaces.
    pub tmp: Option<TmpPlan>,
    pub host_setup: HostSetup,
    pub job: Job,
    pub streams: Streams,
    /// How the box's environment differs from the user's. No value of a user's variable is shown.
    pub environment_changes: Vec<String>,
    /// Anything about this box that the user might not expect.
    pub notes: Vec<String>,
}

/// What cudabox creates on the host before the box starts.
#[derive(Clone, Debug, Default)]
pub struct HostSetup {
    /// Directories that other programs share, and that outlive the session. Each has a mode.
    pub shared_directories: Vec<(PathBuf, u32)>,
    /// The session's private `TMPDIR`.
    pub tmpdir: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    /// Each file's path and text.
    pub files: Vec<(PathBuf, String)>,
    /// Each symbolic link's path and target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Each mount point's path, and the source that will be mounted on it.
    pub mount_points: Vec<(PathBuf, PathBuf)>,
}

impl Plan {
    pub fn new(inputs: &PlanInputs, facts: &HostFacts) -> Result<Self> {
        let (paths, has_namespaces, workload) =
            (inputs.paths(), inputs.has_namespaces(), inputs.workload);
        if !has_namespaces {
            check_without_namespaces(inputs, facts)?;
        }
        let tmp = has_namespaces.then(|| TmpPlan::new(inputs, facts));
        let tmpdir = TmpdirPlan::new(inputs, facts);
        let own_directory = paths.own_directory(has_namespaces);
        let mut variables = Variables::new(inputs);
        variables.select_gpus(inputs, facts);
        variables.select_tmpdir(&tmpdir);

        let (mut image, mut tools) = (ImagePlan::default(), inputs.tools.clone());
        if let Some((image_inputs, tmp)) = inputs.image.as_ref().zip(tmp.as_ref()) {
            image = ImagePlan::new(image_inputs, &paths, tmp.image_home(), facts.is_wsl)?;
            tools.debugger = image.mount_tool(&tools.debugger, &image_inputs.project)?;
            tools.compiler = tools
                .compiler
                .map(|it| image.mount_tool(&it, &image_inputs.project))
                .transpose()?;
            variables.adapt_to_image(inputs, tmp.image_home());
        }
        variables.prepend("PATH", &own_directory.join(inside::BIN));

        let mut notes = notes::about_box(inputs, facts);
        notes.extend(tmpdir.note.clone());
        let sees_mps = tmp.as_ref().is_none_or(|tmp| tmp.shows("nvidia-mps"));
        notes.extend(variables.avoid_mps(inputs, sees_mps, &own_directory));

        let cache = workload.cache_directory.clone().map(|directory| (directory, 0o700));
        let mut host_setup = HostSetup {
            shared_directories: tmpdir.missing.iter().cloned().chain(cache).collect(),
            tmpdir: tmpdir.path.clone().filter(|_| tmpdir.is_private),
            directories: Vec::from_iter(
                workload.has_artifacts.then(|| paths.file(SessionPaths::ARTIFACTS)),
            ),
            files: image.files.clone(),
            ..HostSetup::default()
        };
        let layout = tmp.as_ref().map(|tmp| {
            LayoutInputs { inputs, facts, tmp, tmpdir: &tmpdir, image: &image }
                .layout(&mut host_setup)
        });
        let layout = layout.transpose()?.unwrap_or_default();

        let scratch = paths.workload_directories(has_namespaces).scratch;
        let cudabox: Vec<OsString> = match has_namespaces {
            true => layout.init_argv(inside::ROOT.as_ref()).into_iter().map(Into::into).collect(),
            false => vec![facts.executable.clone().into()],
        };
        if workload.needs_cudabox {
            variables.set(SELF_VARIABLE, shell_quoted(&cudabox));
        }
        let commands = Commands::new(inputs, &tools, &cudabox, &scratch, &variables.environment)?;
        let job = Job {
            cwd: inputs.cwd.clone().into(),
            environment: variables.environment.into_iter().collect(),
            setup: box_setup(inputs, &tools, &tmpdir, image),
            compile: commands.compile,
            argv: commands.argv,
            program_check: commands.program_check,
            ends_when_terminal_closes: workload.streams.ends_when_terminal_closes,
            attach: AttachOptions {
                debugger: commands.debugger,
                cudabox,
                release: Some(tools.debugger.release),
                outside_variables: outside_variables(inputs, &tmpdir),
            },
        };
        Ok(Self {
            name: inputs.session.name.clone(),
            id: inputs.session.id,
            paths,
            runtime: inputs.runtime,
            hidden_devices: facts.other_devices.clone(),
            image: inputs.image.as_ref().map(|inputs| inputs.image.name.clone()),
            gpus: inputs.gpus.clone(),
            has_gpu: !inputs.gpus.statuses().is_empty() || inputs.wants_jetson(facts),
            tools: inputs.tools.clone(),
            layout,
            tmp,
            host_setup,
            job,
            streams: workload.streams,
            environment_changes: variables.changes,
            notes,
        })
    }
}

/// What init (the box's first process) creates inside the box. `tools` has the paths that the box
/// sees.
fn box_setup(inputs: &PlanInputs, tools: &Tools, tmpdir: &TmpdirPlan, image: ImagePlan) -> Setup {
    let (paths, has_namespaces) = (inputs.paths(), inputs.has_namespaces());
    let bin = paths.own_directory(has_namespaces).join(inside::BIN);
    let mut directories = vec![bin.clone(), paths.workload_directories(has_namespaces).scratch];
    directories.extend(tmpdir.path.clone().filter(|_| !tmpdir.is_private));
    directories.extend(inputs.image.as_ref().map(|_| inside::DRIVER.into()));

    let lock_link =
        |lock: &PathBuf| Some((tmpdir.path.as_ref()?.join(lock.file_name()?), lock.clone()));
    let links = image.links.into_iter().chain(tmpdir.locks.iter().filter_map(lock_link));
    // A launcher is a small script that puts one tool on the box's PATH.
    let launchers = tools.debugger.programs.iter().map(|(name, it)| (bin.join(name), it.clone()));
    let as_text = |(path, target): (PathBuf, PathBuf)| (path.into(), target.into());

    let mut setup = inputs.workload.setup.clone();
    setup.directories.splice(0..0, directories.into_iter().map(Into::into));
    setup.links.extend(links.map(as_text));
    setup.launchers.extend(launchers.map(as_text));
    if has_namespaces {
        let gpus: Vec<_> = inputs.gpus.gpus().into_iter().map(GpuKey::of).collect();
        setup.files.push((inside::GPUS.into(), serde_json::json!(gpus).to_string()));
    }
    setup
}

/// See [`AttachOptions::outside_variables`].
fn outside_variables(
    inputs: &PlanInputs,
    tmpdir: &TmpdirPlan,
) -> Option<Vec<(OsString, OsString)>> {
    let has_host_tmpdir = tmpdir.is_private || tmpdir.path.is_none();
    let has_host_network = inputs.settings.network != Some(Network::None);
    let tools = inputs.tools.debugger.path.parent().map(Path::as_os_str);
    let path = [inputs.variable("PATH")?.as_os_str(), tools?].join(OsStr::new(":"));
    let gpus = visible_devices(&inputs.gpus.gpus(), false);
    (inputs.has_namespaces() && inputs.image.is_none() && has_host_tmpdir && has_host_network)
        .then(|| vec![("PATH".into(), path), (VISIBLE_DEVICES.into(), gpus.into())])
}

/// Refuses the settings that need namespaces.
fn check_without_namespaces(inputs: &PlanInputs, facts: &HostFacts) -> Result<()> {
    let (settings, runtime) = (inputs.settings, inputs.runtime);
    let impossible = if !facts.mounts.is_empty() {
        "mount anything"
    } else if settings.network == Some(Network::None) {
        "turn off the network"
    } else if settings.tmp == Some(TmpChoice::Private) {
        "make /tmp private"
    } else if !inputs.store.suits_debugger {
        return Err(Error::new(format!(
            "--runtime {runtime} needs a local directory where programs may run"
        ))
        .cause("/var/tmp, your state directory and /tmp are all remote, read-only or noexec")
        .hint("set XDG_STATE_HOME to such a directory"));
    } else {
        return Ok(());
    };
    let origin = settings.mounts.iter().find_map(|mount| settings.origins.get(&mount.source));
    let error =
        Error::new(format!("--runtime {runtime} cannot {impossible}")).causes(origin.cloned());
    Err(match &inputs.obstacle {
        Some(obstacle) => error.hint("remove that setting").failed_with("bwrap", obstacle),
        None => error.hint("remove that setting, or use another runtime"),
    })
}
