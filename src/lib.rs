//! cuda-gdb in a headless box: a GPU that drives no display, a private `/tmp`, and no root.
//!
//! Data flows one way, from probing through deciding to executing.
//!
//! | stage | module | job |
//! | --- | --- | --- |
//! | input | `cli`, `config`, `settings` | what the user asked for |
//! | | `commands` | one thin file for each verb |
//! | | `launch` | the steps that the verbs share, from survey to session |
//! | probe | `host` | NVML, sysfs, `/proc`, `/tmp`, the user, the program |
//! | decide | `gpu` | each GPU's state, and the choice |
//! | | `lease` | who holds which GPU, and who waits |
//! | | `toolchain` | which cuda-gdb; it also fetches the pinned ones |
//! | | `images` | which image; it also pulls and builds them |
//! | | `plan` | mounts, devices, environment and command, as data |
//! | execute | `session` | outside the box: lifecycle, terminal, scratch directory |
//! | | `runtime` | bubblewrap, Docker or Podman, starting init |
//! | | `init` | inside the box: PID 1 |
//! | | `doctor` | checks of the machine, ending in a real kernel |
//! | | `fault` | what a core dump says |
//! | | `integrations` | devcontainers, editors and SSH |
//! | shared | `wire`, `events`, `error`, `ui` | messages to init, waiting, errors, output |

mod cli;
mod config;
mod devcontainer;
mod doctor;
mod editors;
mod error;
mod fault;
#[cfg(test)]
mod fuzz;
mod images;
mod init;
mod launch;
mod lease;
mod plan;
mod probe;
mod protocol;
mod remote;
mod runtime;
mod select;
mod session;
mod sys;
mod text;
mod toolchain;
mod ui;

use std::process::ExitCode;

/// Runs the command line.
pub fn main() -> ExitCode {
    let cli = cli::Cli::read();
    let show = if cli.json_errors { ui::error_as_json } else { ui::error };
    let status = cli::dispatch(cli.verb).unwrap_or_else(|error| {
        show(&error);
        error.kind as u8
    });
    ExitCode::from(status)
}
