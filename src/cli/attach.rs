//! `cudabox attach`: attaches cuda-gdb to a running process.

use clap::Args;

use super::detach::{DetachOption, NewSession};
use super::options::{DebuggerOptions, HostOption};
use crate::config::{Files, Series, Settings, ToolchainChoice};
use crate::debugger::{self, GdbOptions, TargetRequest};
use crate::error::Result;
use crate::launch::Invocation;
use crate::lease::SessionName;
use crate::probe::descendants::ProcessInfo;
use crate::session::{Found, find_own, find_session_or_process};
use crate::toolchain::Target;
use crate::ui::Ui;

#[derive(Debug, Args)]
pub struct Arguments {
    /// A session's name or its first letters, or the ID of any of your processes
    #[arg(value_name = "SESSION|PID")]
    job: String,
    /// The process ID, from inside or outside the box [default: the process that uses a GPU]
    pid: Option<u32>,
    /// Pick the process by its MPI, torchrun or Slurm rank
    #[arg(long, value_name = "N", conflicts_with = "pid")]
    rank: Option<u32>,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    detach: DetachOption,
    /// Name the detached session
    #[arg(long, requires = "detach")]
    name: Option<SessionName>,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(arguments: &Arguments, files: Result<Files>) -> Result<u8> {
    // The policy limits a detached session, so that needs the configuration.
    let settings =
        if arguments.detach.detach { files.clone()?.settings } else { Settings::default() };
    let name = arguments.name.clone();
    let session =
        NewSession { name, program: "attach".as_ref(), has_box: false, settings: &settings };
    arguments
        .detach
        .run(session, arguments.debugger.gdb_options(), |gdb, _| attach(arguments, files, gdb))
}

fn attach(arguments: &Arguments, files: Result<Files>, options: GdbOptions) -> Result<u8> {
    let Arguments { job, pid, rank, .. } = arguments;
    match pid.map(TargetRequest::Pid).or(rank.map(TargetRequest::Rank)) {
        Some(request) => debugger::attach(&find_own(job)?, request, &options, Ui::Normal),
        None => attach_to_job(job, files, &options),
    }
}

/// `job` is a session's name or a process ID.
pub fn attach_to_job(job: &str, files: Result<Files>, options: &GdbOptions) -> Result<u8> {
    match find_session_or_process(job)? {
        Found::Session(session, pid) => {
            let request = pid.map_or(TargetRequest::Any, TargetRequest::Pid);
            debugger::attach(&session, request, options, Ui::Normal)
        }
        Found::Process(target) => attach_to_process(&target, options, files),
    }
}

fn attach_to_process(
    target: &ProcessInfo,
    options: &GdbOptions,
    files: Result<Files>,
) -> Result<u8> {
    let mut invocation = Invocation::new(files?, Settings::default(), Ui::Normal)?;
    let (mut debugger, mut _in_use) = invocation.debugger_for_any_gpu()?;
    if !target.uses_gpu && debugger.release() == debugger::HANGS_WITHOUT_CUDA {
        invocation.settings.toolchain = Some(ToolchainChoice::Pinned(Series::Cuda12));
        (debugger, _in_use) = invocation.debugger(&Target::default())?;
    }
    debugger::attach_to_process(target, &debugger.tool, options, Ui::Normal)
}
