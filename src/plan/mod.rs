//! Decide: everything about a box, as data. `--dry-run` prints what a real run executes.

mod describe;
mod environment;
mod layout;
mod notes;
mod preflight;
mod task;
mod tmp;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use environment::users_environment;
pub use layout::{Layout, inside};
pub use preflight::Preflight;
pub use task::{Debugging, GdbOptions, Subject, Task};
pub use tmp::TmpPlan;

use self::environment::Variables;
use crate::error::{Error, Result};
use crate::gpu::Chosen;
use crate::host::libraries::Environment;
use crate::host::surroundings::{Inquiry, Surroundings};
use crate::host::tmp::TMP;
use crate::lease::SessionId;
use crate::settings::{Mirror, Network, RuntimeChoice, SessionName, Settings};
use crate::toolchain::Toolchain;
use crate::wire::Job;

/// What the user asked for, with the GPUs and tools that were chosen for it.
pub struct Wish {
    pub name: SessionName,
    pub id: SessionId,
    pub cwd: PathBuf,
    pub environment: Environment,
    pub settings: Settings,
    pub task: Task,
    pub gpus: Chosen,
    pub tools: Tools,
    /// From the preflight.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Tools {
    pub debugger: Toolchain,
    pub compiler: Option<Toolchain>,
}

impl Tools {
    pub fn each(&self) -> impl Iterator<Item = &Toolchain> {
        [&self.debugger].into_iter().chain(&self.compiler)
    }
}

impl Wish {
    /// The words that start cuda-gdb.
    fn debugger(&self) -> Vec<OsString> {
        let debugger = &self.tools.debugger;
        let mut words = vec![debugger.tool.path.clone().into()];
        // The program's Python home would keep the pinned debugger's own Python from starting.
        if debugger.pinned.is_some() && self.environment.contains_key(OsStr::new("PYTHONHOME")) {
            words.extend(["-eiex", "set python ignore-environment on"].map(Into::into));
        }
        words
    }

    /// What must be found out before this can be planned.
    pub fn inquiry(&self) -> Inquiry<'_> {
        let mut needed = vec![self.cwd.clone()];
        needed.extend(self.task.files());
        needed.extend(tmp::paths_in_environment(&self.environment, &self.settings.env));
        Inquiry {
            cwd: &self.cwd,
            settings: &self.settings,
            gpus: self.gpus.gpus(),
            named: tmp::paths_in_words(self.task.words(), &self.cwd),
            needed,
            promised: self.tools.each().map(|toolchain| toolchain.tool.path.clone()).collect(),
        }
    }
}

/// A session's own directory on the host.
#[derive(Clone, Debug)]
pub struct Site {
    pub root: PathBuf,
    pub id: String,
}

impl Site {
    pub const SESSIONS: &str = "sessions";
    pub const TMP: &str = "tmp";
    pub const SOCKET: &str = "control";

    /// Where `exec`, `attach` and `stop` reach the box's init.
    pub const DOOR: &str = "door";

    pub fn new(root: &Path, name: &SessionName, id: SessionId) -> Self {
        Self { root: root.to_owned(), id: format!("{name}.{id}") }
    }

    pub fn directory(&self) -> PathBuf {
        self.root.join(Self::SESSIONS).join(&self.id)
    }

    pub fn tmp(&self) -> PathBuf {
        self.directory().join(Self::TMP)
    }
}

pub struct Plan {
    pub name: SessionName,
    pub site: Site,
    pub cudabox: PathBuf,
    pub runtime: RuntimeChoice,
    pub gpus: Chosen,
    pub tools: Tools,
    pub mirror: Option<Mirror>,
    /// Empty with `--runtime none`, as `tmp` is.
    pub layout: Layout,
    pub tmp: TmpPlan,
    pub job: Job,
    /// Whether the command is there to be typed at, even when its output goes down a pipe.
    pub interactive: bool,
    /// How the environment differs from the user's, with none of their values.
    pub environment_changes: Vec<String>,
    /// Whatever about this box the user might not expect.
    pub notes: Vec<String>,
}

impl Plan {
    pub fn new(wish: Wish, found: Surroundings) -> Result<Self> {
        let runtime = wish.settings.runtime.unwrap_or_default();
        let boxed = runtime != RuntimeChoice::None;
        let site = Site::new(&found.scratch.path, &wish.name, wish.id);
        let mut notes = [notes::about_gpus(&wish, found.wsl), wish.warnings.clone()].concat();

        let (mut tmp, mut layout) = (TmpPlan::default(), Layout::default());
        let (own, tmpdir) = if boxed {
            tmp = TmpPlan::new(&found, &wish.environment);
            layout = Layout::new(&site, &tmp, &found, wish.settings.network.unwrap_or_default())?;
            let own = PathBuf::from(inside::OWN);
            let tmpdir = if found.scratch.suits_debugger {
                TMP.into()
            } else {
                notes.push(format!(
                    "no local directory allows programs to run, so TMPDIR is {}/tmp, \
                     which is in memory and is not kept",
                    inside::OWN
                ));
                own.join("tmp")
            };
            (own, tmpdir)
        } else {
            check_without_box(&wish.settings, &found)?;
            notes.push("there is no box: devices are not hidden, and /tmp is the host's".into());
            (site.directory(), site.tmp())
        };

        let (bin, build) = (own.join("bin"), own.join("build"));
        let (compile, command) = wish.task.commands(&wish, &build)?;
        let mut variables = Variables::new(&wish, boxed && !found.wsl, &bin, &tmpdir);
        notes.extend(variables.keep_from_mps(&wish, !boxed || tmp.shows_mps(), &own));
        let launchers = wish.tools.debugger.programs().into_iter();
        let job = Job {
            debugger: wish.debugger(),
            cwd: wish.cwd.into(),
            environment: variables.environment,
            launchers: launchers.map(|(name, tool)| (bin.join(name).into(), tool.into())).collect(),
            directories: [bin, build, tmpdir].map(Into::into).into(),
            compile,
            command,
        };
        Ok(Self {
            name: wish.name,
            site,
            cudabox: found.cudabox,
            runtime,
            gpus: wish.gpus,
            tools: wish.tools,
            mirror: wish.settings.mirror,
            layout,
            tmp,
            job,
            interactive: wish.task.is_interactive(),
            environment_changes: variables.changes,
            notes,
        })
    }

    /// The control socket, as init reaches it.
    pub fn socket(&self) -> &Path {
        // With no box, init starts in the session's directory, whose path may be too long.
        let boxed = self.runtime != RuntimeChoice::None;
        Path::new(if boxed { inside::SOCKET } else { Site::SOCKET })
    }
}

fn check_without_box(settings: &Settings, found: &Surroundings) -> Result<()> {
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
    Err(Error::new(format!("--runtime none cannot {impossible}"))
        .hint("drop that setting, or use another runtime"))
}
