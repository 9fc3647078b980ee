//! The arguments of each verb.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::options::{BoxOptions, DebuggerOptions, HostOption, ToolOptions};
use crate::config::{Reference, RuntimeChoice, Series};
use crate::plan::{self, Dump};

#[derive(Debug, Args)]
pub struct Debug {
    #[command(flatten)]
    pub debugger: DebuggerOptions,
    /// A program, a #! script or a .cu file; all that follows it is its arguments
    #[arg(value_names = ["PROGRAM", "ARGS"], required = true, num_args = 1.., trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub options: BoxOptions,
}

#[derive(Debug, Args)]
pub struct Run {
    /// If a kernel faults, save a GPU core dump and say where it faulted
    #[arg(long, value_enum, value_name = "SIZE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "small", conflicts_with = "no_gpu")]
    pub dump: Option<Dump>,
    /// A command; all that follows it is its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub options: BoxOptions,
}

#[derive(Debug, Args)]
pub struct Check {
    /// What to look for
    #[arg(long, value_enum, ignore_case = true, default_value = "memcheck")]
    pub tool: plan::Check,
    /// A program, a #! script or a .cu file; all that follows it is its arguments
    #[arg(value_names = ["PROGRAM", "ARGS"], required = true, num_args = 1.., trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub options: BoxOptions,
}

#[derive(Debug, Args)]
pub struct Core {
    /// The dump [default: the latest among your kept files]
    pub file: Option<PathBuf>,
    /// Print where the kernel faulted, as JSON, and open no prompt
    #[arg(long, conflicts_with_all = ["ex", "batch", "tui", "gdb_arg"])]
    pub json: bool,
    #[command(flatten)]
    pub debugger: DebuggerOptions,
    #[command(flatten)]
    pub tools: ToolOptions,
    #[command(flatten)]
    pub place: HostOption,
}

#[derive(Debug, Args)]
pub struct Shim {
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
    /// The editor is on another machine.
    #[arg(skip)]
    pub is_far: bool,
}

#[derive(Debug, Subcommand)]
pub enum Generate {
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Write cudabox.1, and a page for each verb
    Man { directory: PathBuf },
}

#[derive(Debug, Args)]
pub struct Report {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub place: HostOption,
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub options: BoxOptions,
}

#[derive(Debug, Args)]
pub struct Exec {
    /// The session's name, or the start of it
    pub session: String,
    /// A command; all that follows it is its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub place: HostOption,
}

#[derive(Debug, Args)]
pub struct Attach {
    /// The session's name, or the start of it
    pub session: String,
    /// The process, as the box or the host numbers it [default: the one on a GPU]
    pub pid: Option<u32>,
    /// Pick the process by its MPI, torchrun or Slurm rank
    #[arg(long, value_name = "N", conflicts_with = "pid")]
    pub rank: Option<u32>,
    #[command(flatten)]
    pub debugger: DebuggerOptions,
    #[command(flatten)]
    pub place: HostOption,
}

#[derive(Debug, Args)]
pub struct Stop {
    /// The session's name
    pub session: String,
    #[command(flatten)]
    pub place: HostOption,
}

const SLIM_BASE: &str = "debian:12-slim";

#[derive(Debug, Args)]
pub struct Build {
    /// The image to start from, which needs glibc 2.28 or later
    #[arg(long, value_name = "IMAGE", default_value = SLIM_BASE)]
    pub base: Reference,
    /// Which pinned toolchain [default: the one that suits this machine]
    #[arg(long, value_enum)]
    pub toolchain: Option<Series>,
    /// Give the image this name too
    #[arg(long, value_name = "T")]
    pub tag: Option<Reference>,
    /// Which engine builds it [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    pub runtime: Option<RuntimeChoice>,
}

#[derive(Debug, Subcommand)]
pub enum Init {
    /// Write a cuda-gdb that opens a box, for editors to run
    Shim {
        /// Where to write it [default: ~/.local/share/cudabox/bin]
        #[arg(long, value_name = "D")]
        dir: Option<PathBuf>,
    },
    /// Write that shim, and add a launch configuration to .vscode/launch.json
    Vscode,
    /// Write a .devcontainer that picks a GPU at each start
    Devcontainer {
        /// The container's image
        #[arg(long, value_name = "IMAGE", default_value = "buildpack-deps:bookworm")]
        base: Reference,
    },
}

#[derive(Debug, Args)]
pub struct Clean {
    /// Also delete the files that your programs left in their /tmp
    #[arg(long)]
    pub kept: bool,
}
