//! The command line.

mod arguments;
mod attach;
mod build;
mod check;
mod clean;
mod core;
mod debug;
mod dispatch;
mod doctor;
mod exec;
mod generate;
mod gpus;
mod init;
mod options;
mod ps;
#[cfg(test)]
mod reference;
mod remote;
mod run;
mod shim;
mod stop;
mod usage_hints;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

pub use self::arguments::*;
pub use self::dispatch::dispatch;
pub use self::options::{BoxOptions, HostOption};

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

// Deferred, so that a launch builds only its own verb's options.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Run cuda-gdb on a program, in a box
    Debug(Debug),
    /// Run any command in a box, or your shell if none is given
    Run(Run),
    /// Run compute-sanitizer on a program, in a box, and fail if it finds anything
    Check(Check),
    /// Open a GPU core dump in cuda-gdb; it needs no GPU
    Core(Core),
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
    /// Print shell completions, or write manual pages
    #[command(subcommand)]
    Generate(Generate),
    /// Be cuda-gdb, for an editor
    #[command(hide = true)]
    Shim(Shim),
    /// Answer another machine's --host
    #[command(hide = true)]
    BoxHost,
    /// Run what another machine has asked for
    #[command(hide = true)]
    BoxSession { token: String },
    /// Update a project's copy for another machine's --sync
    #[command(hide = true)]
    BoxSync,
    /// Wait in this process group, to show which signals were sent to the group
    #[command(hide = true)]
    BoxIdle,
    /// Be PID 1 of a box
    #[command(hide = true)]
    BoxInit { socket: PathBuf },
    /// Keep a container for as long as its box lives
    #[command(hide = true)]
    BoxKeeper { session: PathBuf },
    /// Choose a GPU for the devcontainer that is about to start
    #[command(hide = true)]
    PrepareDevcontainer {
        #[arg(default_value = ".")]
        opened_as: PathBuf,
    },
    /// Be PID 1 of a devcontainer
    #[command(hide = true)]
    BoxLodger,
    /// Launch one small kernel, for `doctor` to stop in
    #[command(hide = true)]
    BoxKernel,
}

impl Verb {
    /// The options of its box, and the command that the user gave for it.
    pub fn launch(&self) -> Option<(&BoxOptions, &[OsString])> {
        match self {
            Self::Debug(Debug { options, command, .. })
            | Self::Run(Run { options, command, .. })
            | Self::Check(Check { options, command, .. }) => Some((options, command)),
            Self::Doctor(Doctor { options, .. }) => Some((options, &[])),
            _ => None,
        }
    }

    /// `None` for a verb that acts only on this machine.
    pub fn place(&self) -> Option<HostOption> {
        match self {
            Self::Gpus(Report { place, .. })
            | Self::Ps(Report { place, .. })
            | Self::Exec(Exec { place, .. })
            | Self::Attach(Attach { place, .. })
            | Self::Stop(Stop { place, .. })
            | Self::Core(Core { place, .. }) => Some(place.clone()),
            Self::Shim(_) => Some(HostOption::default()),
            _ => self.launch().map(|(options, _)| options.place.clone()),
        }
    }
}

impl Cli {
    /// Every box starts with `box-init`, which is spared the building of the whole parser.
    pub fn read() -> Self {
        match &Vec::from_iter(std::env::args_os().skip(1).take(3))[..] {
            [verb, socket] if verb == "box-init" => {
                Self { verb: Verb::BoxInit { socket: socket.into() }, json_errors: false }
            }
            _ => Self::try_parse().unwrap_or_else(|error| usage_hints::explain_usage(error).exit()),
        }
    }
}
