//! A box that cudabox opens for a purpose of its own, through a second cudabox.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::config::RuntimeChoice;
use crate::error::{Context, Result};
use crate::ui;

pub struct Errand(pub Command);

impl Errand {
    /// This very program with a verb that opens a box, on this machine and with this cuda-gdb.
    pub fn new(verb: &str, runtime: RuntimeChoice, debugger: &Path) -> Result<Self> {
        let mut command = Command::new(crate::sys::fs::own_program()?);
        command.args(["--json-errors", verb, "--host=none", &format!("--runtime={runtime}")]);
        command.arg("--toolchain").arg(debugger).env_remove("PYTHONHOME");
        // A box that hangs must not outlive us.
        die_with_us(&mut command);
        Ok(Self(command))
    }

    /// What the box's command printed, or why there was no box.
    pub fn outcome(self, limit: Duration) -> Result<String> {
        let said = crate::sys::command::output_within(self.0, limit)
            .context("the box did not finish")
            .map_err(|error| error.hint("docs/troubleshooting.md lists the causes of a hang"))?;
        let said = String::from_utf8_lossy(&said);
        ui::error_in(&said).map_or(Ok(said.into_owned()), Err)
    }
}

pub(super) fn die_with_us(command: &mut Command) -> &mut Command {
    // SAFETY: this one system call is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}
