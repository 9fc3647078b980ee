//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use crate::gpu::{Count, GpuId, Request};
use crate::settings::{
    MountRequest, Network, RuntimeChoice, SessionName, Settings, ToolchainChoice, Variable,
};
use crate::ui::Ui;

/// cuda-gdb in a headless box: a GPU that drives no display, a private /tmp, and no root
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100)]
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
    /// Remove what cudabox has stored
    Clean(Clean),
    /// Be PID 1 of a box
    #[command(hide = true)]
    BoxInit { socket: PathBuf },
    /// Keep a container for as long as its box lives
    #[command(hide = true)]
    BoxKeeper { session: PathBuf },
    /// Launch one small kernel, for `doctor` to stop in
    #[command(hide = true)]
    BoxKernel,
}

#[derive(Debug, Args)]
pub struct Debug {
    /// Run a cuda-gdb command at start-up (repeatable)
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    pub ex: Vec<OsString>,
    /// Exit after the --ex commands
    #[arg(long)]
    pub batch: bool,
    /// Use cuda-gdb's text user interface
    #[arg(long, conflicts_with = "batch")]
    pub tui: bool,
    /// Pass an argument to cuda-gdb itself (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub gdb_arg: Vec<OsString>,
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
pub struct Clean {
    /// Also delete the files that your programs left in their /tmp
    #[arg(long)]
    pub kept: bool,
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "The box")]
pub struct BoxOptions {
    /// Use this GPU: its index in nvidia-smi, its UUID or the start of it, or its PCI address
    /// (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',', group = "gpus")]
    gpu: Vec<GpuId>,
    /// Use this many GPUs
    #[arg(long, value_name = "N|all", group = "gpus")]
    gpu_count: Option<Count>,
    /// Use no GPU
    #[arg(long, group = "gpus")]
    no_gpu: bool,
    /// Allow a GPU that drives a display, as the last choice
    #[arg(long)]
    allow_display: bool,
    /// Name the session
    #[arg(long)]
    pub name: Option<SessionName>,
    /// What makes the box [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    runtime: Option<RuntimeChoice>,
    /// Whose cuda-gdb: the host's, a pinned one, or the toolkit at PATH [default: auto]
    #[arg(long, value_name = "auto|host|12|13|PATH")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| ToolchainChoice::parse(&it)))]
    toolchain: Option<ToolchainChoice>,
    /// Show SRC at DST, which must exist; read-only with :ro (repeatable)
    #[arg(long, value_name = "SRC[:DST][:ro]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| MountRequest::parse(&it)))]
    mount: Vec<MountRequest>,
    /// Pass a device other than a GPU or a display (repeatable)
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Set a variable in the box (repeatable)
    #[arg(long, value_name = "K[=V]")]
    #[arg(value_parser = OsStringValueParser::new().map(|it| Variable::parse(&it)))]
    env: Vec<Variable>,
    /// The box's network [default: host]
    #[arg(long, value_enum, ignore_case = true)]
    network: Option<Network>,
    /// Print the plan, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave out the launch line and progress
    #[arg(long, short, conflicts_with = "verbose")]
    quiet: bool,
    /// Say what is read, tried and passed over
    #[arg(long, short)]
    verbose: bool,
}

impl BoxOptions {
    pub fn ui(&self) -> Ui {
        match (self.quiet, self.verbose) {
            (true, _) => Ui::Quiet,
            (_, true) => Ui::Verbose,
            _ => Ui::Normal,
        }
    }

    /// The last layer of settings.
    pub fn settings(&self) -> Settings {
        let named = (!self.gpu.is_empty()).then(|| Request::Named(self.gpu.clone()));
        Settings {
            gpus: (named.or(self.gpu_count.map(Request::Count)))
                .or(self.no_gpu.then_some(Request::None)),
            allow_display: self.allow_display.then_some(true),
            runtime: self.runtime,
            toolchain: self.toolchain.clone(),
            mirror: None,
            network: self.network,
            mounts: self.mount.clone(),
            devices: self.device.clone(),
            env: self.env.clone(),
        }
    }
}
