//! The command line. Each verb has one file, with its arguments and its `main`.

mod attach;
mod build;
mod check;
mod clean;
mod core;
mod debug;
mod detach;
mod doctor;
mod exec;
mod generate;
mod gpus;
mod init;
mod internal;
mod logs;
mod options;
mod ps;
#[cfg(test)]
mod reference;
mod remote;
mod report;
mod resume;
mod run;
mod send;
mod shim;
mod stacks;
mod stop;
mod usage_hints;
mod why;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use self::internal::InternalVerb;
use self::options::{BoxOptions, HostOption, ReportOptions, SessionArguments};
use crate::config::Files;
use crate::error::Result;
use crate::ui::{self, Ui};

/// From a CUDA crash or hang to its cause: cuda-gdb and compute-sanitizer in a headless box
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

// With `defer`, clap builds only the options of the verb that was typed.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Run a program, and explain its crash or hang
    #[command(after_help = examples(&["why train.py", "why --timeout 5m torchrun --nproc-per-node 4 train.py"]))]
    Why(why::Arguments),
    /// Run cuda-gdb on a program, in a box
    #[command(after_help = examples(&["debug kernel.cu", "debug --break 'matmul.cu:18 if row == 37' ./matmul"]))]
    Debug(debug::Arguments),
    /// Run any command in a box, or your shell if none is given
    #[command(after_help = examples(&["run --gpu-count 2 --wait python train.py", "run --dump ./app"]))]
    Run(run::Arguments),
    /// Run compute-sanitizer on a program, in a box, and fail if it finds anything
    #[command(after_help = examples(&["check train.py", "check --tool all --report findings.sarif ./app"]))]
    Check(check::Arguments),
    /// Show where each process and kernel of a running job is; the job goes on
    #[command(after_help = examples(&["stacks 14240"]))]
    Stacks(stacks::Arguments),
    /// Explain a GPU core dump, and open it in cuda-gdb; it needs no GPU
    #[command(after_help = examples(&["core --json gpu-4150.nvcudmp"]))]
    Core(core::Arguments),
    /// Show each GPU, and whether a box may use it
    #[command(after_help = examples(&["gpus --host server"]))]
    Gpus(ReportOptions),
    /// Check that debugging works on this machine, by stopping in a real kernel
    #[command(after_help = examples(&["doctor --gpu 1"]))]
    Doctor(doctor::Arguments),
    /// List the sessions of all users
    #[command(after_help = examples(&["ps --json"]))]
    Ps(ReportOptions),
    /// Run another command in one of your sessions, or your shell if none is given
    #[command(after_help = examples(&["exec train nvidia-smi"]))]
    Exec(exec::Arguments),
    /// Attach cuda-gdb to a running process, in one of your sessions or not
    #[command(after_help = examples(&["attach 14240", "attach train --rank 1"]))]
    Attach(attach::Arguments),
    /// Give commands to a detached session's debugger, and return at its next prompt
    #[command(after_help = examples(&["send mm 'break matmul.cu:18' run 'info locals'"]))]
    Send(send::Arguments),
    /// Put this terminal on a detached session
    #[command(after_help = examples(&["resume mm"]))]
    Resume(SessionArguments),
    /// Show what a detached session has printed
    #[command(after_help = examples(&["logs mm"]))]
    Logs(SessionArguments),
    /// End one of your sessions
    #[command(after_help = examples(&["stop train-3f2a"]))]
    Stop(stop::Arguments),
    /// Build an image that contains the pinned toolchain
    #[command(after_help = examples(&["build --base ubuntu:24.04 --tag team/debug:1"]))]
    Build(build::Arguments),
    /// Set up an editor or a devcontainer to use cudabox
    #[command(subcommand)]
    #[command(after_help = examples(&["init vscode", "init devcontainer --base ubuntu:24.04"]))]
    Init(init::Integration),
    /// Remove cudabox's caches and images
    #[command(after_help = examples(&["clean --kept"]))]
    Clean(clean::Arguments),
    /// Print shell completions, or write manual pages
    #[command(subcommand)]
    #[command(after_help = examples(&["generate completions bash"]))]
    Generate(generate::Output),
    /// Act as cuda-gdb, for an editor
    #[command(hide = true)]
    Shim(shim::Arguments),
    #[command(flatten)]
    Internal(InternalVerb),
}

fn examples(lines: &[&str]) -> String {
    let lines = lines.iter().map(|line| format!("\n  cudabox {line}"));
    format!("Examples:{}", String::from_iter(lines))
}

/// Runs the command line, and returns the exit status.
pub fn main() -> u8 {
    let verb = InternalVerb::parse_quickly().map(Verb::Internal).unwrap_or_else(|| {
        Cli::try_parse().unwrap_or_else(|error| usage_hints::add_to_usage_error(error).exit()).verb
    });
    verb.run().unwrap_or_else(|error| {
        ui::error(&error);
        error.kind as u8
    })
}

impl Verb {
    /// Runs the verb, on this machine or on the one that `--host` names.
    fn run(mut self) -> Result<u8> {
        match &mut self {
            Self::Internal(verb) => return verb.run(),
            Self::Shim(arguments) => {
                shim::refuse_toolkit_search()?;
                if let Some(status) = arguments.meet_editor()? {
                    return Ok(status);
                }
            }
            _ => {}
        }
        let files = self.read_configuration();
        let command = self.box_arguments().map(|(_, command)| command.to_vec()).unwrap_or_default();
        let status = remote::send(&self, &files)?.map_or_else(|| self.run_here(files), Ok);
        status.map_err(|error| usage_hints::add_to_error(error, &command))
    }

    fn run_here(self, files: Result<Files>) -> Result<u8> {
        let succeeded = |()| 0;
        match self {
            Self::Why(arguments) => why::main(&arguments, files?),
            Self::Stacks(arguments) => stacks::main(&arguments, files).map(succeeded),
            Self::Debug(arguments) => debug::main(&arguments, files?),
            Self::Run(arguments) => run::main(&arguments, files?),
            Self::Check(arguments) => check::main(&arguments, files?),
            Self::Core(arguments) => core::main(&arguments, files?),
            Self::Gpus(options) => gpus::main(&options, files?).map(succeeded),
            Self::Doctor(arguments) => doctor::main(&arguments, files),
            Self::Ps(options) => ps::main(&options).map(succeeded),
            Self::Exec(arguments) => exec::main(&arguments),
            Self::Attach(arguments) => attach::main(&arguments, files),
            Self::Send(arguments) => send::main(&arguments),
            Self::Resume(arguments) => resume::main(&arguments),
            Self::Logs(arguments) => logs::main(&arguments).map(succeeded),
            Self::Stop(arguments) => stop::main(&arguments).map(succeeded),
            Self::Build(arguments) => build::main(&arguments, files?).map(succeeded),
            Self::Init(integration) => init::main(&integration, files).map(succeeded),
            Self::Clean(arguments) => clean::main(&arguments).map(succeeded),
            Self::Generate(output) => generate::main(&output).map(succeeded),
            Self::Shim(arguments) => shim::main(&arguments, files?),
            Self::Internal(verb) => verb.run(),
        }
    }

    /// Reads the configuration files. If that fails, the verbs that do not need them still run.
    fn read_configuration(&self) -> Result<Files> {
        Files::read(match self {
            Self::Core(_) | Self::Gpus(_) | Self::Build(_) | Self::Shim(_) => Ui::Normal,
            _ => self.box_arguments().map_or(Ui::Silent, |(options, _)| options.ui()),
        })
    }

    /// For a verb that takes the options of a box: those options, and the user's command.
    fn box_arguments(&self) -> Option<(&BoxOptions, &[OsString])> {
        match self {
            Self::Why(it) => Some((&it.options, &it.program.command)),
            Self::Debug(it) => Some((&it.options, &it.program.command)),
            Self::Check(it) => Some((&it.options, &it.program.command)),
            Self::Run(it) => Some((&it.options, &it.command)),
            Self::Doctor(it) => Some((&it.options, &[])),
            _ => None,
        }
    }

    /// `None` for a verb that cannot be run on another machine.
    fn host_option(&self) -> Option<HostOption> {
        match self {
            Self::Gpus(it) | Self::Ps(it) => Some(it.remote.clone()),
            Self::Exec(it) => Some(it.remote.clone()),
            Self::Attach(it) => Some(it.remote.clone()),
            Self::Stacks(it) => Some(it.remote.clone()),
            Self::Send(it) => Some(it.remote.clone()),
            Self::Resume(it) | Self::Logs(it) => Some(it.remote.clone()),
            Self::Stop(it) => Some(it.remote.clone()),
            Self::Core(it) => Some(it.remote.clone()),
            Self::Shim(_) => Some(HostOption::default()),
            _ => self.box_arguments().map(|(options, _)| options.remote.clone()),
        }
    }
}
