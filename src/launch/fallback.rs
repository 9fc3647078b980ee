//! What `--runtime auto` does on a machine where neither bubblewrap nor an engine can make a box.

use std::fs::File;

use crate::config::RuntimeChoice;
use crate::error::{Error, Result};
use crate::probe::devices;
use crate::runtime::{self, Connection};
use crate::select::gpu::ChosenGpus;

/// Tries the runtimes without starting a session. Returns the one to use, or why bubblewrap fails
/// if none works.
pub fn try_runtimes() -> Result<RuntimeChoice> {
    match runtime::try_bubblewrap() {
        Ok(()) => Ok(RuntimeChoice::Auto),
        Err(error) => {
            Connection::first(RuntimeChoice::Auto).map(|it| it.engine().choice()).or(Err(error))
        }
    }
}

/// The runtime for these GPUs, given why bubblewrap cannot be used.
pub fn without_namespaces(gpus: &ChosenGpus, bubblewrap: &Error) -> Result<RuntimeChoice> {
    let mut others = devices::other_cards(&gpus.gpus());
    let landlock = runtime::check_landlock();
    // A container may have nodes that it cannot open. Opening one is slow, so that is tried last.
    others.retain(|node| landlock.is_ok() || File::open(node).is_ok());
    match landlock {
        _ if others.is_empty() => Ok(RuntimeChoice::None),
        Ok(()) => Ok(RuntimeChoice::Landlock),
        Err(landlock) => Err(Error::new("no runtime can hide this machine's other GPUs")
            .cause(format!("bwrap: {}", bubblewrap.message))
            .causes(bubblewrap.causes.clone())
            .cause(format!("landlock: {}", landlock.summary()))
            .hints(
                bubblewrap
                    .hints
                    .iter()
                    .map(|hint| {
                        format!("{hint}; until then, --runtime none works, and hides no device")
                    })
                    .take(1),
            )),
    }
}
