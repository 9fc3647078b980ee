//! `cudabox attach`: attaches cuda-gdb to a process that is running in a session.

use clap::Args;

use super::options::{DebuggerOptions, HostOption};
use crate::debugger::{self, TargetRequest};
use crate::error::Result;
use crate::session::find_own;
use crate::ui::Ui;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The session's name, or the start of it
    session: String,
    /// The process ID, from inside or outside the box [default: the process that uses a GPU]
    pid: Option<u32>,
    /// Pick the process by its MPI, torchrun or Slurm rank
    #[arg(long, value_name = "N", conflicts_with = "pid")]
    rank: Option<u32>,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let request = arguments.pid.map(TargetRequest::Pid).or(arguments.rank.map(TargetRequest::Rank));
    let (session, options) = (find_own(&arguments.session)?, arguments.debugger.gdb_options());
    debugger::attach(&session, request.unwrap_or(TargetRequest::Any), &options, Ui::Normal)
}
