//! What the shim runs: cuda-gdb in a box, with an editor's own arguments.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::cli::{self, BoxOptions};
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};
use crate::launch::Launch;
use crate::plan::editor::Editor;
use crate::plan::{Task, inside};
use crate::probe::{toolkit, user};
use crate::toolchain::Target;

pub fn main(cli::Shim { arguments, is_far }: &cli::Shim) -> Result<u8> {
    let of_this_box = Path::new(inside::OWN).join("bin/cuda-gdb");
    if of_this_box.exists() {
        return Err(Command::new(of_this_box).args(arguments).exec())
            .context("cannot run this box's cuda-gdb");
    }
    let options = BoxOptions::default();
    let launch = Launch::begin(&options)?;
    let questions = ["version", "help", "configuration"];
    let is_question =
        |word: &str| word.starts_with('-') && questions.contains(&word.trim_start_matches('-'));
    if Editor::own_arguments(arguments).iter().filter_map(|word| word.to_str()).any(is_question) {
        let (debugger, _in_use) = launch.debugger(&Target::default())?;
        let (mut command, _tmpdir) = toolkit::unboxed(&debugger.tool.path);
        let status = command.args(arguments).status().context(format!("cannot run {debugger}"))?;
        return Ok(status.code().unwrap_or(1) as u8);
    }
    let is_outside_a_box = !is_far && launch.settings.runtime != Some(RuntimeChoice::None);
    let task = Task::Edit(Editor { arguments: arguments.clone(), is_outside_a_box });
    launch.finish(task).map_err(point_to_settings)
}

/// All of the shim's arguments are cuda-gdb's.
fn point_to_settings(error: Error) -> Error {
    let names_a_flag = error.hints.iter().any(|hint| hint.contains(" --"));
    error.hints(names_a_flag.then(|| {
        format!(
            "an editor cannot pass such flags: write them as keys in {}",
            user::config_file_name()
        )
    }))
}

/// Keeps cudabox's search for a real cuda-gdb from ever settling on the shim, or looping in it.
pub fn decline_if_asked() -> Result<()> {
    env::var_os(toolkit::ASKING).map_or(Ok(()), |_| Err(Error::new("this is cudabox's own shim")))
}
