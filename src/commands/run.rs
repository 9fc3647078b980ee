//! `cudabox run`: any command in a box.

use super::launch::Launch;
use crate::cli;
use crate::error::Result;
use crate::host::user;
use crate::plan::Task;
use crate::toolchain::ON_PATH;

pub fn main(arguments: &cli::Run) -> Result<u8> {
    let launch = Launch::begin(&arguments.options)?;
    let is_shell = arguments.command.is_empty();
    let words =
        if is_shell { vec![user::shell(&launch.environment)] } else { arguments.command.clone() };
    // These are on the box's PATH even if they are not on the user's.
    let is_tool = ON_PATH.iter().any(|tool| words[0] == *tool);
    let program = (!is_tool).then(|| launch.program(&words[0])).transpose()?;
    launch.finish(Task::Run { words, program, is_shell })
}
