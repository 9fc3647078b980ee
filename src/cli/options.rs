//! The options that several verbs share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::config::{
    Count, GpuId, HostChoice, ImageChoice, Network, Request, RuntimeChoice, Settings,
    ToolchainChoice, Variable, Wait,
};
use crate::lease::{SessionName, Share};
use crate::plan::GdbOptions;
use crate::probe::mounts::MountRequest;
use crate::ui::Ui;

#[derive(Debug, Args)]
pub struct DebuggerOptions {
    /// Run a cuda-gdb command at start-up (repeatable)
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    ex: Vec<OsString>,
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
    pub fn options(&self) -> GdbOptions {
        let (commands, arguments) = (self.ex.clone(), self.gdb_arg.clone());
        GdbOptions { commands, arguments, batch: self.batch, tui: self.tui }
    }
}

#[derive(Clone, Debug, Default, Args)]
pub struct ToolOptions {
    /// What makes the box [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    runtime: Option<RuntimeChoice>,
    /// Whose cuda-gdb: the host's, a pinned one, or the toolkit at PATH [default: auto]
    #[arg(long, value_name = "auto|host|12|13|PATH")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|it| ToolchainChoice::parse(&it)))]
    toolchain: Option<ToolchainChoice>,
}

#[derive(Clone, Debug, Default, Args)]
pub struct HostOption {
    /// Do this on another machine, through your own ssh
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
    /// Allow a GPU that drives a display, as the last choice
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
    /// Use this image's files, and the project directory, in place of the host's
    #[arg(long, value_name = "REF|none")]
    image: Option<ImageChoice>,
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
    #[command(flatten)]
    pub place: HostOption,
    /// Copy the project to --host's machine, and work in that copy
    #[arg(long)]
    sync: bool,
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
    /// A box with the host's files and no GPU.
    pub fn for_reading(tools: ToolOptions) -> Self {
        Self { tools, no_gpu: true, image: Some(ImageChoice::None), ..Self::default() }
    }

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
            share: self.share.then_some(Share::Any),
            wait: self.wait,
            policy: None,
            host: self.place.host.clone(),
            sync: self.sync.then_some(true),
            runtime: self.tools.runtime,
            image: self.image.clone(),
            project: None,
            origins: Default::default(),
            toolchain: self.tools.toolchain.clone(),
            mirror: None,
            network: self.network,
            mounts: self.mount.clone(),
            devices: self.device.clone(),
            env: self.env.clone(),
        }
    }
}
