//! Execute: has bubblewrap, Docker or Podman build a plan's box and start init in it.
//!
//! To a session every runtime is the same thing: a child process that lives as long as the box,
//! and that says on standard error why it could not start.

mod bwrap;
mod engine;

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

pub use self::engine::{
    BuildSpec, Connection, Engine, OWN_IMAGES, Service, keep, remove_images, tar_header,
};
use crate::config::RuntimeChoice;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::toolchain::InUse;
use crate::ui::{self, Ui};

pub enum Runtime {
    /// Or why there is no bubblewrap to be had.
    Bwrap(Result<(PathBuf, Option<InUse>)>),
    Engine(Engine),
    None,
}

impl Runtime {
    /// The runtimes to try, in order. Fetches bubblewrap if it is wanted and the host has none.
    pub fn candidates(plan: &Plan, ui: Ui) -> Vec<Self> {
        let first = match plan.runtime {
            RuntimeChoice::Auto | RuntimeChoice::Bwrap => {
                Some(Self::Bwrap(bwrap::find(plan.mirror.as_ref(), ui)))
            }
            RuntimeChoice::None => Some(Self::None),
            RuntimeChoice::Docker | RuntimeChoice::Podman => None,
        };
        first
            .into_iter()
            .chain(Engine::allowed_by(plan.runtime).into_iter().map(Self::Engine))
            .collect()
    }

    pub fn command(&self, plan: &Plan) -> Result<Command> {
        let mut command = match self {
            Self::Engine(engine) => return engine.command(plan),
            Self::Bwrap(Err(error)) => return Err(error.clone()),
            Self::Bwrap(Ok((program, _))) => bwrap::command(program, &plan.layout),
            Self::None => Command::new(&plan.cudabox),
        };
        command.arg("box-init").arg(plan.socket()).env_clear();
        Ok(command)
    }

    /// Turns what a runtime wrote before it gave up into a cause and a remedy.
    pub fn explain(&self, log: &str) -> Error {
        let said = Error::new(log.trim().lines().last().unwrap_or("it ended without a word"));
        match self {
            Self::Bwrap(_) => bwrap::explain(said),
            Self::Engine(_) => ui::error_in(log).unwrap_or(said),
            Self::None => said,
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
