//! One thin file for each verb.

mod attach;
mod build;
mod claim;
mod clean;
mod debug;
mod devcontainer;
mod doctor;
mod exec;
mod gpus;
mod init;
mod launch;
mod ps;
mod run;
mod stop;
mod survey;

use crate::cli::Verb;
use crate::error::Result;
use crate::runtime;

/// Returns the exit status.
pub fn dispatch(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Debug(arguments) => debug::main(&arguments),
        Verb::Run(arguments) => run::main(&arguments),
        Verb::Gpus(arguments) => gpus::main(&arguments).map(|()| 0),
        Verb::Doctor(arguments) => doctor::main(&arguments),
        Verb::Ps(arguments) => ps::main(&arguments).map(|()| 0),
        Verb::Exec(arguments) => exec::main(&arguments),
        Verb::Attach(arguments) => attach::main(&arguments),
        Verb::Stop(arguments) => stop::main(&arguments).map(|()| 0),
        Verb::Build(arguments) => build::main(&arguments).map(|()| 0),
        Verb::Init(what) => init::main(&what).map(|()| 0),
        Verb::PrepareDevcontainer => devcontainer::prepare().map(|()| 0),
        Verb::BoxLodger => crate::init::lodge().map(|()| 0),
        Verb::Clean(arguments) => clean::main(&arguments).map(|()| 0),
        Verb::BoxInit { socket } => crate::init::main(&socket),
        Verb::BoxKeeper { session } => runtime::keep(&session).map(|()| 0),
        Verb::BoxKernel => crate::doctor::launch_kernel().map(|()| 0),
    }
}
