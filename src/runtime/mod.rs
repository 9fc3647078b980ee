//! Builds the box that a `Plan` describes, with bubblewrap, Docker or Podman, and starts init (the
//! box's first process) in it.
//!
//! To a session every runtime looks the same: a child process that lives as long as the box, and
//! that writes to standard error if it cannot start the box.

mod bwrap;
mod engine;

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

pub use self::engine::{
    BuildSpec, Connection, Engine, KEEPER_VERB, OWN_IMAGES, Service, keep_container, remove_images,
    remove_leftover_container, tar_header,
};
use crate::config::{Mirror, RuntimeChoice};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::protocol::INIT_VERB;
use crate::sys::command::own_executable;
use crate::toolchain::InUse;
use crate::ui::{self, Ui};

pub enum Runtime {
    /// The path of `bwrap`, or the reason why it could not be found or fetched. If cudabox has
    /// fetched it, `InUse` prevents `clean` from removing it.
    Bwrap(Result<(PathBuf, Option<InUse>)>),
    Engine(Engine),
    None,
}

impl Runtime {
    /// The runtimes to try, in order. Downloads bubblewrap if it is among them and is not
    /// installed.
    pub fn candidates(choice: RuntimeChoice, mirror: Option<&Mirror>, ui: Ui) -> Vec<Self> {
        let first = match choice {
            RuntimeChoice::Auto | RuntimeChoice::Bwrap => {
                Some(Self::Bwrap(bwrap::find(mirror, ui)))
            }
            RuntimeChoice::None => Some(Self::None),
            RuntimeChoice::Docker | RuntimeChoice::Podman => None,
        };
        first.into_iter().chain(Engine::allowed_by(choice).into_iter().map(Self::Engine)).collect()
    }

    /// The command that starts the box. It must be run in the session's directory.
    pub fn command(&self, plan: &Plan) -> Result<Command> {
        match self {
            Self::Bwrap(Ok((program, _))) => Ok(bwrap::command(program, &plan.layout)),
            Self::Bwrap(Err(error)) => Err(error.clone()),
            Self::Engine(engine) => engine.keeper_command(plan),
            Self::None => Ok(Self::unboxed_init()),
        }
    }

    /// The command that starts init with no box around it.
    pub fn unboxed_init() -> Command {
        let mut command = own_executable(INIT_VERB);
        command.env_clear();
        command
    }

    /// Turns what a runtime wrote before it failed into an error with a hint.
    pub fn explain_failure(&self, log: &str) -> Error {
        let last_line = log.trim().lines().last().unwrap_or("it exited with no message");
        match self {
            Self::Bwrap(_) => bwrap::explain_failure(last_line),
            Self::Engine(_) => ui::error_in(log).unwrap_or_else(|| Error::new(last_line)),
            Self::None => Error::new(last_line),
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bwrap(_) => RuntimeChoice::Bwrap.fmt(f),
            Self::Engine(engine) => engine.fmt(f),
            Self::None => RuntimeChoice::None.fmt(f),
        }
    }
}
