//! How cudabox was called: its directory, its settings and its environment.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::GpuSurvey;
use super::nested::OuterSession;
use crate::config::{Files, ImageChoice, Settings, ToolchainChoice};
use crate::error::{Error, Result};
use crate::plan::{self, Subject};
use crate::probe::imports;
use crate::probe::libraries::Environment;
use crate::probe::machine::Machine;
use crate::probe::program::{self, Program};
use crate::session::Inherited;
use crate::toolchain::{self, InUse, Target, Toolchain};
use crate::ui::Ui;

/// What all of one command's launches have in common.
#[derive(Clone)]
pub struct Invocation {
    pub cwd: PathBuf,
    /// The configuration files and the flags, merged.
    pub settings: Settings,
    /// The user's environment, with their `--env` settings applied.
    pub environment: Environment,
    pub ui: Ui,
    /// Present if cudabox was started inside a cudabox session.
    pub(super) outer: Option<OuterSession>,
}

impl Invocation {
    pub fn new(files: Files, flags: Settings, ui: Ui) -> Result<Self> {
        // Record the inherited files now, before a library such as NVML opens any more.
        Inherited::get();
        let (flags, outer) = (flags.anchored(&files.cwd), OuterSession::probe());
        let settings = match outer {
            Some(_) => OuterSession::inner_settings(files.settings, flags),
            None => files.settings.then(flags),
        };
        let environment = plan::user_environment(std::env::vars_os().collect(), &settings.env)?;
        Ok(Self { cwd: files.cwd, settings, environment, ui, outer })
    }

    /// The invocation for a box that cudabox opens for its own purposes. That box has the host's
    /// files and uses `debugger`, and its launch prints no message.
    pub fn internal(&self, debugger: &Path) -> Self {
        let mut internal = Self { ui: Ui::Silent, ..self.clone() };
        internal.settings.image = Some(ImageChoice::None);
        internal.settings.toolchain = Some(ToolchainChoice::At(debugger.into()));
        // PYTHONHOME is meant for the user's program. With it, cuda-gdb's Python cannot start.
        internal.environment.remove(OsStr::new("PYTHONHOME"));
        internal
    }

    pub fn has_image(&self) -> bool {
        self.settings.has_image()
    }

    /// The project's directory, which is mounted from the host when a box runs an image.
    pub fn project(&self) -> PathBuf {
        imports::project_directory(self.settings.project.as_deref(), &self.cwd)
    }

    /// Finds a program as the box will see it, and checks that it can start.
    pub fn program(&self, name: &OsStr) -> Result<Program> {
        if self.has_image() {
            return Program::for_image(name, &self.cwd, &self.project());
        }
        let targets: Vec<_> = self.settings.mounts.iter().flat_map(|it| &it.target).collect();
        Program::probe_with_mounts(name, &self.cwd, &self.environment, &targets)
    }

    /// A command with the interpreter put first, if it starts with a Python file that cannot be
    /// executed by itself.
    fn with_interpreter(&self, command: &[OsString]) -> Vec<OsString> {
        let file = command.first().map(|name| (name, self.cwd.join(name)));
        let needs_python = file.is_some_and(|(name, path)| {
            // A name with no slash may be that of a program on PATH.
            let is_runnable = || self.program(name).is_ok_and(|it| it.is_native && it.is_checked);
            program::is_python(name) && (path.is_file() || self.has_image()) && !is_runnable()
        });
        needs_python.then(|| "python3".into()).into_iter().chain(command.iter().cloned()).collect()
    }

    /// Finds the subject, which is what a debugger or a sanitizer examines: a program, a script or
    /// a CUDA source file. Also returns its arguments. `command` must not be empty.
    pub fn subject(&self, command: &[OsString]) -> Result<(Subject, Vec<OsString>)> {
        let mut arguments = self.with_interpreter(command);
        let name = arguments.remove(0);
        if program::is_source(&name) {
            return Ok((Subject::Source(program::source(&name, &self.cwd)?), arguments));
        }
        let program = self.program(&name)?;
        if !program.is_native {
            let why = Error::new("it is neither a compiled program nor a script with a #! line")
                .hint("name the interpreter first, as in `cudabox debug bash run.sh`");
            return Err(program::cannot_execute(program.argv[0].as_ref(), why));
        }
        Ok((Subject::Program(program), arguments))
    }

    /// The GPUs that a launch may choose from, as they are now.
    pub fn survey(&self) -> Result<GpuSurvey> {
        // If no GPU is wanted, the driver is not asked. A laptop's GPU then stays asleep, and a
        // broken driver does not matter.
        let wants_gpu = self.settings.wants_gpu();
        Ok(self.survey_of(if wants_gpu { Machine::probe()? } else { Machine::default() }))
    }

    pub fn survey_of(&self, machine: Machine) -> GpuSurvey {
        match &self.outer {
            Some(outer) => outer.survey(machine, &self.settings),
            None => GpuSurvey::new(machine, &self.settings),
        }
    }

    /// Like [`Self::debugger`], for a process that may be using any of this machine's GPUs.
    pub fn debugger_for_any_gpu(&self) -> Result<(Toolchain, Option<InUse>)> {
        let Machine { driver, gpus, .. } = Machine::probe()?;
        let capabilities = gpus.iter().flat_map(|gpu| &gpu.facts).map(|it| it.capability).collect();
        self.debugger(&Target { driver, capabilities, is_for_image: false })
    }

    /// Finds or fetches cuda-gdb, for use outside a box. It stays installed until `InUse` is
    /// dropped.
    pub fn debugger(&self, target: &Target) -> Result<(Toolchain, Option<InUse>)> {
        let choice = self.settings.toolchain.clone().unwrap_or_default();
        let debugger = toolchain::debugger(&choice, target, self.ui)?;
        debugger.provide(self.settings.mirror.as_ref(), self.ui).map(|in_use| (debugger, in_use))
    }
}
