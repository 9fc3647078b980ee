//! cuda-gdb in a headless box: a GPU that drives no display, a private `/tmp`, and no root.
//!
//! A *box* is the isolated place where a command runs, and a *session* is one box from its start to
//! its end. `docs/architecture.md` follows a launch through these modules.

mod cli;
mod config;
mod debugger;
mod detached;
mod devcontainer;
mod doctor;
mod editors;
mod error;
mod findings;
#[cfg(test)]
mod fuzz;
mod images;
mod init;
mod launch;
mod lease;
mod monitor;
mod plan;
mod probe;
mod protocol;
mod remote;
mod runtime;
mod select;
mod session;
mod snapshot;
mod sys;
mod text;
mod toolchain;
mod ui;
mod workloads;

use std::process::ExitCode;

/// Runs the command line.
pub fn main() -> ExitCode {
    cli::main().into()
}
