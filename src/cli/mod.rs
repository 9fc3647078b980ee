//! The command line.

mod options;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use self::options::{BoxOptions, DebuggerOptions};
use crate::settings::{Reference, RuntimeChoice, Series};

/// cuda-gdb in a headless box: a GPU that drives no display, a private /tmp, and no root
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    /// Print an error as one line of JSON, for the cudabox that started this one
    #[arg(long, hide = true)]
    pub json_errors: bool,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Run cuda-gdb on a program, in a box
    Debug(Debug),
    /// Run any command in a box, or your shell if none is given
    Run(Run),
    /// Show each GPU, and whether a box may have it
    Gpus(Report),
    /// Check this machine, ending with a stop in a real kernel
    Doctor(Doctor),
    /// List everyone's sessions
    Ps(Report),
    /// Run another command in one of your sessions, or your shell if none is given
    Exec(Exec),
    /// Put cuda-gdb on a process that is running in one of your sessions
    Attach(Attach),
    /// End one of your sessions
    Stop(Stop),
    /// Build an image that holds the pinned toolchain
    Build(Build),
    /// Write the files of an integration
    #[command(subcommand)]
    Init(Init),
    /// Remove what cudabox has stored
    Clean(Clean),
    /// Be PID 1 of a box
    #[command(hide = true)]
    BoxInit { socket: PathBuf },
    /// Keep a container for as long as its box lives
    #[command(hide = true)]
    BoxKeeper { session: PathBuf },
    /// Choose a GPU for the devcontainer that is about to start
    #[command(hide = true)]
    PrepareDevcontainer,
    /// Be PID 1 of a devcontainer
    #[command(hide = true)]
    BoxLodger,
    /// Launch one small kernel, for `doctor` to stop in
    #[command(hide = true)]
    BoxKernel,
}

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
    /// A command; all that follows it is its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub options: BoxOptions,
}

#[derive(Debug, Args)]
pub struct Report {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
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
}

#[derive(Debug, Args)]
pub struct Stop {
    /// The session's name, or the start of it
    pub session: String,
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
