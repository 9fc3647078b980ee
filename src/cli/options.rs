//! The options that several verbs share.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use rustix::fs::{Access, access};

use crate::config::{
    Count, Files, GpuId, HostChoice, ImageChoice, Network, Request, RuntimeChoice, Settings,
    TmpChoice, ToolchainChoice, Variable, Wait,
};
use crate::debugger::GdbOptions;
use crate::error::{Context, Result};
use crate::launch::{Invocation, Launch};
use crate::lease::{SessionName, Share};
use crate::plan::Workload;
use crate::probe::mounts::MountRequest;
use crate::ui::{self, Ui};

#[derive(Debug, Args)]
pub struct ProgramArguments {
    /// A program, a #! script, or a .py or .cu file, followed by its own arguments
    #[arg(value_names = ["PROGRAM", "ARGS"], required = true, num_args = 1.., trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl ProgramArguments {
    /// clap has made sure that there is a program.
    pub fn name(&self) -> &OsStr {
        &self.command[0]
    }
}

#[derive(Debug, Args)]
pub struct ReportOptions {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub remote: HostOption,
}

#[derive(Debug, Args)]
pub struct SessionArguments {
    /// The session's name, or its first letters
    pub session: String,
    #[command(flatten)]
    pub remote: HostOption,
}

#[derive(Debug, Args)]
pub struct DebuggerOptions {
    /// Run a cuda-gdb command at start-up (repeatable)
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    ex: Vec<OsString>,
    /// Run the cuda-gdb commands in this file, before any --ex command (repeatable)
    #[arg(short = 'x', long = "command", value_name = "FILE")]
    script: Vec<OsString>,
    /// Exit after the --ex commands
    #[arg(long)]
    batch: bool,
    /// Use cuda-gdb's text user interface
    #[arg(long, conflicts_with = "batch")]
    tui: bool,
    /// Pass an argument to cuda-gdb itself (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    gdb_arg: Vec<OsString>,
}

impl DebuggerOptions {
    /// cuda-gdb would only warn of a missing file, and end with status 0. In an image, an absolute
    /// path may be the image's.
    pub fn check_scripts(&self, has_image: bool) -> Result<()> {
        let scripts = self.script.iter().map(Path::new);
        scripts.filter(|file| file.is_relative() || !has_image).try_for_each(|file| {
            let readable = access(file, Access::READ_OK);
            let readable = readable.context(format!("cannot read {}", file.display()));
            readable.map_err(|error| error.hint("give -x a file of cuda-gdb commands"))
        })
    }

    pub fn gdb_options(&self) -> GdbOptions {
        let scripts = self.script.iter().flat_map(|file| ["-x".into(), file.clone()]);
        let (commands, arguments) =
            (self.ex.clone(), self.gdb_arg.iter().cloned().chain(scripts).collect());
        GdbOptions {
            is_for_editor: false,
            commands,
            arguments,
            is_batch: self.batch,
            uses_tui: self.tui,
            console_token: None,
        }
    }
}

#[derive(Clone, Debug, Default, Args)]
pub struct ToolOptions {
    /// The program that makes the box [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    runtime: Option<RuntimeChoice>,
    /// Which cuda-gdb and compute-sanitizer to use: the host's, a pinned one, or that of the toolkit at PATH [default: auto]
    #[arg(long, value_name = "auto|host|12|13|PATH")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| ToolchainChoice::parse(&it)))]
    toolchain: Option<ToolchainChoice>,
}

impl ToolOptions {
    pub fn settings(&self) -> Settings {
        Settings { runtime: self.runtime, toolchain: self.toolchain.clone(), ..Settings::default() }
    }
}

#[derive(Clone, Debug, Default, Args)]
pub struct HostOption {
    /// Run on another machine, using your ssh configuration
    #[arg(long, value_name = "SSH_TARGET|none")]
    pub host: Option<HostChoice>,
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
    /// Allow a GPU that drives a display, if no other is available
    #[arg(long)]
    allow_display: bool,
    /// Allow a GPU that another session holds
    #[arg(long)]
    share: bool,
    /// Queue for a GPU if none is free, for at most this long (90s, 10m, 2h)
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "forever")]
    wait: Option<Wait>,
    /// Name the session
    #[arg(long)]
    pub name: Option<SessionName>,
    #[command(flatten)]
    tools: ToolOptions,
    /// Run in this image; the project directory is mounted in it
    #[arg(long, value_name = "REF|none")]
    image: Option<ImageChoice>,
    /// Which /tmp the box gets [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    tmp: Option<TmpChoice>,
    /// Mount SRC at DST, which must exist; read-only with :ro (repeatable)
    #[arg(long, value_name = "SRC[:DST][:ro]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| MountRequest::parse(&it)))]
    mount: Vec<MountRequest>,
    /// Pass a device other than a GPU or a display (repeatable)
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Set a variable in the box, or pass on your own value of it (repeatable)
    #[arg(long, value_name = "K[=V]")]
    #[arg(value_parser = OsStringValueParser::new().map(|it| Variable::parse(&it)))]
    env: Vec<Variable>,
    /// The box's network [default: host]
    #[arg(long, value_enum, ignore_case = true)]
    network: Option<Network>,
    #[command(flatten)]
    pub remote: HostOption,
    /// Copy the project to the machine that --host names, and work in that copy
    #[arg(long)]
    sync: bool,
    /// Print the plan, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave out the launch line and progress
    #[arg(long, short, conflicts_with = "verbose")]
    quiet: bool,
    /// Show which files are read, and which runtimes and toolchains are tried
    #[arg(long, short)]
    verbose: bool,
}

impl BoxOptions {
    pub fn invocation(&self, files: Files) -> Result<Invocation> {
        Invocation::new(files, self.settings(), self.ui())
    }

    pub fn launch<'a>(&self, invocation: &'a Invocation, program: &OsStr) -> Result<Launch<'a>> {
        Launch::new(invocation, self.name.clone(), program.as_ref())
    }

    /// Runs a workload and returns its exit status. With `--dry-run`, prints its plan instead.
    pub fn run(&self, launch: &Launch, workload: &Workload) -> Result<u8> {
        if self.dry_run {
            return ui::report(launch.dry_run(workload)?.describe()).map(|()| 0);
        }
        Ok(launch.run(workload)?.exit.pass_to_caller())
    }

    pub fn ui(&self) -> Ui {
        match (self.quiet, self.verbose) {
            (true, _) => Ui::Quiet,
            (_, true) => Ui::Verbose,
            _ => Ui::Normal,
        }
    }

    /// The settings that the flags give. They override the configuration files.
    pub fn settings(&self) -> Settings {
        let named = (!self.gpu.is_empty()).then(|| Request::Named(self.gpu.clone()));
        Settings {
            gpus: (named.or(self.gpu_count.map(Request::Count)))
                .or(self.no_gpu.then_some(Request::None)),
            allow_display: self.allow_display.then_some(true),
            share: self.share.then_some(Share::Any),
            wait: self.wait,
            host: self.remote.host.clone(),
            sync: self.sync.then_some(true),
            image: self.image.clone(),
            network: self.network,
            mounts: self.mount.clone(),
            devices: self.device.clone(),
            env: self.env.clone(),
            tmp: self.tmp,
            ..self.tools.settings()
        }
    }
}

/// The exit status after a `--timeout`, as for `timeout`.
pub const TIMED_OUT: u8 = 124;

/// As for `timeout`, a plain number is seconds.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    let timeout = seconds.or_else(|| humantime::parse_duration(text).ok());
    timeout
        .filter(|it| !it.is_zero())
        .ok_or_else(|| "expected a time above 0, such as 90s or 10m".into())
}
