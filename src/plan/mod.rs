//! Decide: everything about a box, as data. `--dry-run` prints what a real run executes.

mod describe;
mod dump;
pub mod editor;
mod environment;
mod image;
mod instrument;
mod layout;
mod notes;
mod preflight;
mod shm;
mod site;
mod task;
mod tmp;
mod wish;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use self::dump::{DUMP_FILE, Dump};
use self::editor::Editor;
use self::environment::Variables;
pub use self::environment::users_environment;
use self::image::Furnishings;
pub use self::image::{Image, ImageInputs};
pub use self::instrument::{Check, GdbOptions, Instrument};
pub use self::layout::{Layout, inside};
pub use self::preflight::preflight;
use self::shm::ShmPlan;
pub use self::site::SessionPaths;
use self::task::Workshop;
pub use self::task::{Subject, Task};
pub use self::tmp::TmpPlan;
pub use self::wish::{PlanInputs, Tools};
use crate::config::{Mirror, Network, RuntimeChoice, Settings};
use crate::error::{Error, Result};
use crate::lease::SessionName;
use crate::probe::facts::HostFacts;
use crate::probe::tmp::{HOME, TMP};
use crate::protocol::Job;
use crate::select::gpu::ChosenGpus;
use crate::toolchain::Toolchain;

pub struct Plan {
    pub name: SessionName,
    pub site: SessionPaths,
    pub cudabox: PathBuf,
    pub runtime: RuntimeChoice,
    /// The image's name, where there is one.
    pub image: Option<String>,
    pub gpus: ChosenGpus,
    pub tools: Tools,
    pub mirror: Option<Mirror>,
    /// Empty with `--runtime none`, as `tmp` is.
    pub layout: Layout,
    pub tmp: TmpPlan,
    /// Each file to write in the session's directory, and its text.
    pub files: Vec<(&'static str, String)>,
    pub job: Job,
    pub manner: Manner,
    /// How the environment differs from the user's, with none of their values.
    pub environment_changes: Vec<String>,
    /// Whatever about this box the user might not expect.
    pub notes: Vec<String>,
}

/// How cudabox attends to the command's streams.
#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    /// The command is there to be typed at, even when its output goes down a pipe.
    pub interactive: bool,
    /// An editor may type a `new-ui` command that names a pty of the host.
    pub moves_typed_ptys: bool,
    /// Closing its input ends the session, even while the command is not reading.
    pub ends_with_input: bool,
}

impl Plan {
    pub fn new(wish: PlanInputs, found: HostFacts) -> Result<Self> {
        let image = wish.image.as_ref();
        let runtime = image.map(|it| it.image.engine).or(wish.settings.runtime).unwrap_or_default();
        let boxed = runtime != RuntimeChoice::None;
        let site = SessionPaths::new(&found.scratch.path, &wish.name, wish.id);
        let mut notes = [notes::about_gpus(&wish, found.wsl), wish.warnings.clone()].concat();

        let furnishings = image.map(|image| Furnishings::new(image, &site, found.wsl));
        let mut furnishings = furnishings.transpose()?.unwrap_or_default();
        let mut place = |toolchain: &Toolchain| match image {
            Some(_) => furnishings.bring(toolchain).map(|root| toolchain.programs_under(&root)),
            None => Ok(toolchain.programs_under(toolchain.root())),
        };
        let tools = place(&wish.tools.debugger)?;
        let compiler = wish.tools.compiler.as_ref().map(place).transpose()?;

        let editor = wish.task.editor();
        editor.inspect(|editor| editor.furnish(&mut furnishings, &site));

        let (mut tmp, mut shm, mut layout) = <(TmpPlan, ShmPlan, Layout)>::default();
        let (own, tmpdir) = if boxed {
            tmp = TmpPlan::new(&wish, &found)?;
            shm = ShmPlan::new(&wish, &found)?;
            notes.extend(shm.note());
            notes.extend(notes::about_rebuilding(&wish));
            furnishings.mounts.extend(shm.mount.take());
            layout = Layout::new(&wish, &site, &tmp, &found, &furnishings)?;
            (inside::OWN.into(), tmpdir_in_box(&found, &mut notes))
        } else {
            check_without_box(&wish.settings, &found)?;
            notes.push("there is no box: devices are not hidden, and /tmp is the host's".into());
            (site.directory(), site.tmp())
        };

        let (bin, build) = (own.join("bin"), own.join("build"));
        let mut variables = Variables::new(&wish, boxed && !found.wsl, &bin, &tmpdir);
        notes.extend(variables.keep_from_mps(&wish, !boxed || tmp.shows_mps(), &own));
        let mut debugger: Vec<OsString> = vec![tools[0].1.clone().into()];
        // The program's Python home would keep the pinned debugger's own Python from starting.
        if wish.tools.debugger.pinned.is_some()
            && variables.environment.contains_key(OsStr::new("PYTHONHOME"))
        {
            debugger.extend(["-eiex", "set python ignore-environment on"].map(Into::into));
        }
        let nvcc = compiler.as_ref().map(|programs| &*programs[0].1);
        let workshop = Workshop {
            debugger: &debugger,
            release: wish.tools.debugger.release(),
            nvcc,
            build: &build,
        };
        let steps = wish.task.steps(&workshop, &wish.gpus.capabilities())?;
        if let Task::Run { dump: Some(dump), .. } = wish.task {
            let tmp = if boxed { TMP.into() } else { site.tmp() };
            dump.arrange(&wish, &mut variables, &tmp, found.room_for_dump)?;
        }

        let mut directories = vec![bin.clone(), build, tmpdir];
        directories.extend(image.iter().flat_map(|_| [HOME, inside::DRIVER]).map(Into::into));
        let pair = |(path, target): (PathBuf, PathBuf)| (path.into(), target.into());
        let job = Job {
            cwd: wish.cwd.into(),
            environment: variables.environment,
            directories: directories.into_iter().map(Into::into).collect(),
            launchers: tools.into_iter().map(|(name, tool)| pair((bin.join(name), tool))).collect(),
            links: furnishings.links.into_iter().chain(steps.link).map(pair).collect(),
            compile: steps.compile,
            command: steps.command,
            unprobed: image.map(|_| steps.program),
            salvage: shm.named.into_iter().map(Into::into).collect(),
            debugger,
            release: Some(wish.tools.debugger.release()),
        };
        Ok(Self {
            name: wish.name,
            site,
            cudabox: found.cudabox,
            runtime,
            image: image.map(|wish| wish.image.name.clone()),
            gpus: wish.gpus,
            tools: wish.tools,
            mirror: wish.settings.mirror,
            layout,
            tmp,
            files: furnishings.files,
            job,
            manner: Manner {
                interactive: wish.task.is_interactive(),
                moves_typed_ptys: editor.is_some_and(|editor| editor.is_outside_a_box),
                ends_with_input: editor
                    .is_some_and(|editor| Editor::asks_for_mi(&editor.arguments)),
            },
            environment_changes: variables.changes,
            notes,
        })
    }

    /// The control socket, as init reaches it.
    pub fn socket(&self) -> &Path {
        // With no box, init starts in the session's directory, whose path may be too long.
        let boxed = self.runtime != RuntimeChoice::None;
        Path::new(if boxed { inside::SOCKET } else { SessionPaths::SOCKET })
    }
}

fn tmpdir_in_box(found: &HostFacts, notes: &mut Vec<String>) -> PathBuf {
    if found.scratch.suits_debugger {
        return TMP.into();
    }
    let in_memory = Path::new(inside::OWN).join("tmp");
    notes.push(format!(
        "no local directory allows programs to run, so TMPDIR is {}, which is in memory and is \
         not kept",
        in_memory.display()
    ));
    in_memory
}

fn check_without_box(settings: &Settings, found: &HostFacts) -> Result<()> {
    let impossible = if !settings.mounts.is_empty() {
        "mount anything"
    } else if settings.network == Some(Network::None) {
        "cut off the network"
    } else if !found.scratch.suits_debugger {
        return Err(Error::new("--runtime none needs a local directory where programs may run")
            .cause("none of /var/tmp, your state directory and /tmp is one")
            .hint("set XDG_STATE_HOME to such a directory"));
    } else {
        return Ok(());
    };
    let origin = settings.mounts.iter().find_map(|mount| settings.origins.get(&mount.source));
    Err(Error::new(format!("--runtime none cannot {impossible}"))
        .causes(origin.cloned())
        .hint("drop that setting, or use another runtime"))
}
