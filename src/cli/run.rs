//! `cudabox run`: any command in a box.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::cli;
use crate::config::RuntimeChoice;
use crate::error::Result;
use crate::fault::Fault;
use crate::launch::Launch;
use crate::plan::{DUMP_FILE, Plan, Task};
use crate::probe::tmp::TMP;
use crate::probe::{dump, user};
use crate::toolchain::ON_PATH;
use crate::ui::Ui;

pub fn main(arguments: &cli::Run) -> Result<u8> {
    let launch = Launch::begin(&arguments.options)?;
    let is_shell = arguments.command.is_empty();
    let words =
        if is_shell { vec![user::shell(&launch.environment)] } else { arguments.command.clone() };
    // These are on the box's PATH even if they are not on the user's.
    let is_tool = ON_PATH.iter().any(|tool| words[0] == *tool);
    let program = (!is_tool).then(|| launch.program(&words[0])).transpose()?;
    let task = Task::Run { words, program, is_shell, dump: arguments.dump };
    if arguments.dump.is_none() {
        return launch.finish(task);
    }
    // File times come from a coarser clock.
    let began = SystemTime::now() - Duration::from_millis(50);
    let Some((status, plan)) = launch.carry_out(task)? else {
        return Ok(0);
    };
    report_dumps(&plan, status, began, arguments.options.ui());
    Ok(status)
}

/// The box is gone by now, and its GPU is free.
fn report_dumps(plan: &Plan, status: u8, began: SystemTime, ui: Ui) {
    let named =
        plan.job.environment.get(OsStr::new(DUMP_FILE)).map(|it| Path::new(&plan.job.cwd).join(it));
    let folder = named.as_deref().and_then(Path::parent);
    // What went to the box's own /tmp has been kept.
    let elsewhere = folder.filter(|it| *it != TMP || plan.runtime == RuntimeChoice::None);
    let dumps = dump::find(elsewhere.map(Into::into).into_iter().chain([plan.site.kept()]), began);
    if dumps.is_empty() && status != 0 {
        ui.notice(format!("the command failed with status {status}, and left no GPU dump"));
        ui.notice(
            "the fault may be in host code, or of a kind that leaves none: try `cudabox debug`",
        );
    }
    let runtime = if plan.image.is_some() { Default::default() } else { plan.runtime };
    for file in dumps {
        match Fault::read(&file, runtime, &plan.tools.debugger.tool.path) {
            Ok(fault) => fault.lines().iter().for_each(|line| ui.notice(line)),
            Err(error) => ui.notice(error.summary()),
        }
        ui.notice(format!(
            "open it with: cudabox core {}",
            crate::text::shell_quoted(&[file.into()])
        ));
    }
}
