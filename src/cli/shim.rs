//! The hidden verb that runs cuda-gdb in a box, with an editor's arguments.
//!
//! It is started by the shim: a script named `cuda-gdb`, which the editor runs as its debugger.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::usage_hints::suggested_options;
use crate::config::{self, Files, Settings};
use crate::debugger::GdbOptions;
use crate::editors::mi_front::Opening;
use crate::error::{Context, Error, Result};
use crate::launch::{Invocation, Launch};
use crate::probe::{toolkit, user};
use crate::protocol::inside;
use crate::toolchain::Target;
use crate::ui::Ui;
use crate::workloads::shim;

#[derive(Debug, Args)]
pub struct Arguments {
    /// cuda-gdb's own arguments
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
    /// The editor is on another machine.
    #[arg(skip)]
    pub is_remote: bool,
    /// The program that the editor has named.
    #[arg(skip)]
    program: Option<PathBuf>,
}

impl Arguments {
    /// Learns from the editor's first commands what it wants, and enters its project. If it wants to
    /// attach to a process, this runs that whole session and returns its exit status.
    pub fn meet_editor(&mut self) -> Result<Option<u8>> {
        if debugger_of_this_box().exists() || !shim::names_its_program_later(&self.arguments) {
            return Ok(None);
        }
        let mut opening = Opening::receive().context("cannot read the editor's commands")?;
        enter_project(&opening)?;
        let pid = opening.pid;
        let settings = pid.map(|_| opening.take_settings_for_attach()).unwrap_or_default();
        self.program = opening.program.take();
        // SAFETY: no other thread has been started yet.
        unsafe { opening.start_relay() }.context("cannot pass on the editor's commands")?;
        let attach = |pid: u32| {
            let settings = settings.iter().flat_map(|it| ["-iex".into(), it.into()]);
            let arguments = self.arguments.iter().cloned().chain(settings).collect();
            let options = GdbOptions { arguments, is_for_editor: true, ..GdbOptions::default() };
            super::attach::attach_to_job(&pid.to_string(), Files::read(Ui::Silent), &options)
        };
        pid.map(attach).transpose()
    }
}

/// Goes to where the user would type `cudabox debug`, so that the same `cudabox.yaml` applies.
fn enter_project(Opening { directory, program, .. }: &Opening) -> Result<()> {
    let beside_program = program.as_deref().and_then(Path::parent).filter(|it| it.is_absolute());
    let current = env::current_dir().ok();
    let places = [directory.as_deref(), beside_program, current.as_deref()];
    let project = places.into_iter().flatten().find(|it| config::has_project_file(it));
    project.or(directory.as_deref()).map_or(Ok(()), |place| {
        env::set_current_dir(place).context(format!("cannot enter {}", place.display()))
    })
}

fn debugger_of_this_box() -> PathBuf {
    inside::path("bin/cuda-gdb")
}

pub fn main(Arguments { arguments, is_remote, program }: &Arguments, files: Files) -> Result<u8> {
    // If the shim was started inside a box, use that box instead of opening another.
    if debugger_of_this_box().exists() {
        return Err(Command::new(debugger_of_this_box()).args(arguments).exec())
            .context("cannot run this box's cuda-gdb");
    }
    let invocation = Invocation::new(files, Settings::default(), Ui::Normal)?;
    if shim::asks_for_information(arguments) {
        let (debugger, _in_use) = invocation.debugger(&Target::default())?;
        let (mut command, _tmpdir) = toolkit::unboxed(&debugger.tool.path);
        let status = command.args(arguments).status().context(format!("cannot run {debugger}"))?;
        return Ok(status.code().unwrap_or(1) as u8);
    }
    let launch = Launch::new(&invocation, None, "editor".as_ref())?;
    let workload = shim::workload(arguments, launch.has_namespaces() && !is_remote);
    let outcome = launch.run(&shim::for_program(workload, program.as_deref()));
    outcome.map(|outcome| outcome.exit.pass_to_caller()).map_err(point_to_configuration)
}

/// If a hint suggests an option, says to use the configuration file instead. The user cannot add an
/// option here, because all of the shim's arguments go to cuda-gdb.
fn point_to_configuration(error: Error) -> Error {
    if suggested_options(&error).next().is_none() {
        return error;
    }
    let file = user::config_file_name();
    error.hint(format!("an editor cannot pass such flags: write them as keys in {file}"))
}

/// Fails if cudabox started this shim while searching for a real cuda-gdb. That search would
/// otherwise choose the shim, or never end.
pub fn refuse_toolkit_search() -> Result<()> {
    env::var_os(toolkit::SEARCH_VARIABLE)
        .map_or(Ok(()), |_| Err(Error::new("this is cudabox's own shim")))
}
