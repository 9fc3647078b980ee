//! A box that cudabox opens for a purpose of its own, through a second cudabox.

use std::process::Command;

use crate::error::{Context, Result};
use crate::{host, ui};

/// This very program, to be given a verb.
pub fn errand() -> Result<Command> {
    let mut command = Command::new(host::own_program()?);
    command.arg("--json-errors");
    Ok(command)
}

/// What the errand's command printed, or why there was no box.
pub fn outcome_of(errand: Command) -> Result<String> {
    let said = host::ask(errand)
        .context("the box did not finish")
        .map_err(|error| error.hint("docs/troubleshooting.md lists the causes of a hang"))?;
    let said = String::from_utf8_lossy(&said);
    ui::error_in(&said).map_or(Ok(said.into_owned()), Err)
}
