//! The hidden verb that runs cuda-gdb in a box, with an editor's arguments.
//!
//! It is started by the shim: a script named `cuda-gdb`, which the editor runs as its debugger.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;

use super::usage_hints::suggested_options;
use crate::config::{Files, Settings};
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
}

pub fn main(Arguments { arguments, is_remote }: &Arguments, files: Files) -> Result<u8> {
    let debugger_of_this_box = inside::path("bin/cuda-gdb");
    // If the shim was started inside a box, use that box instead of opening another.
    if debugger_of_this_box.exists() {
        return Err(Command::new(debugger_of_this_box).args(arguments).exec())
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
    let outcome = launch.run(&shim::workload(arguments, launch.has_namespaces() && !is_remote));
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
