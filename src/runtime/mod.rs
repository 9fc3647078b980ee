//! Builds the box that a `Plan` describes, with bubblewrap, Docker, Podman or Landlock, and starts
//! init (the box's first process) in it.
//!
//! To a session every runtime looks the same: a child process that lives as long as the box, and
//! that writes to standard error if it cannot start the box.

mod bwrap;
mod engine;
mod landlock;

use std::fmt;
use std::process::Command;

use self::bwrap::Bwrap;
pub use self::bwrap::try_out as try_bubblewrap;
pub use self::engine::{
    BuildSource, Connection, Engine, KEEPER_VERB, OWN_IMAGES, Service, keep_container,
    remove_images, remove_leftover_container, tar_header,
};
pub use self::landlock::check as check_landlock;
use crate::config::{Mirror, RuntimeChoice};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::protocol::INIT_VERB;
use crate::sys::command::own_executable;
use crate::ui::{self, Ui};

pub enum Runtime {
    /// An error says why no bubblewrap could be found or fetched.
    Bwrap(Result<Bwrap>),
    Engine(Engine),
    Landlock,
    None,
}

impl Runtime {
    /// The runtimes to try, in order. Downloads bubblewrap if it is among them and is not
    /// installed.
    pub fn candidates(choice: RuntimeChoice, mirror: Option<&Mirror>, ui: Ui) -> Vec<Self> {
        let first = match choice {
            RuntimeChoice::Auto | RuntimeChoice::Bwrap => match bwrap::find(mirror, ui) {
                Ok(ways) => ways.into_iter().map(|way| Self::Bwrap(Ok(way))).collect(),
                Err(error) => vec![Self::Bwrap(Err(error))],
            },
            RuntimeChoice::Landlock => vec![Self::Landlock],
            RuntimeChoice::None => vec![Self::None],
            RuntimeChoice::Docker | RuntimeChoice::Podman => Vec::new(),
        };
        first.into_iter().chain(Engine::allowed_by(choice).into_iter().map(Self::Engine)).collect()
    }

    /// The command that starts the box. It must be run in the session's directory.
    pub fn command(&self, plan: &Plan) -> Result<Command> {
        match self {
            Self::Bwrap(Ok(bwrap)) => bwrap.command(&plan.layout),
            Self::Bwrap(Err(error)) => Err(error.clone()),
            Self::Engine(engine) => engine.keeper_command(plan),
            Self::Landlock => {
                let mut command = Self::unboxed_init();
                landlock::restrict(&mut command, &plan.hidden_devices).map(|()| command)
            }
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
            Self::Landlock | Self::None => Error::new(last_line),
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bwrap(_) => RuntimeChoice::Bwrap.fmt(f),
            Self::Engine(engine) => engine.fmt(f),
            Self::Landlock => RuntimeChoice::Landlock.fmt(f),
            Self::None => RuntimeChoice::None.fmt(f),
        }
    }
}
