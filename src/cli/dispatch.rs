//! Runs a verb, here or on another machine.

use super::*;
use crate::devcontainer;
use crate::error::Result;
use crate::runtime;

/// Returns the exit status.
pub fn dispatch(verb: Verb) -> Result<u8> {
    if matches!(verb, Verb::Shim(_)) {
        shim::decline_if_asked()?;
    }
    let command = verb.launch().map(|(_, command)| command.to_vec()).unwrap_or_default();
    let outcome = remote::send(&verb)?.map_or_else(|| here(verb), Ok);
    outcome.map_err(|error| usage_hints::explain(error, &command))
}

pub(super) fn here(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Debug(arguments) => return debug::main(&arguments),
        Verb::Run(arguments) => return run::main(&arguments),
        Verb::Check(arguments) => return check::main(&arguments),
        Verb::Core(arguments) => return core::main(&arguments),
        Verb::Doctor(arguments) => return doctor::main(&arguments),
        Verb::Exec(arguments) => return exec::main(&arguments),
        Verb::Attach(arguments) => return attach::main(&arguments),
        Verb::Shim(arguments) => return shim::main(&arguments),
        Verb::BoxSession { token } => return remote::serve_session(&token),
        Verb::BoxIdle => {
            crate::sys::signal_scope::idle();
            Ok(())
        }
        Verb::Gpus(arguments) => gpus::main(&arguments),
        Verb::Ps(arguments) => ps::main(&arguments),
        Verb::Stop(arguments) => stop::main(&arguments),
        Verb::Build(arguments) => build::main(&arguments),
        Verb::Init(what) => init::main(&what),
        Verb::Clean(arguments) => clean::main(&arguments),
        Verb::Generate(what) => generate::main(&what),
        Verb::PrepareDevcontainer { opened_as } => devcontainer::prepare(&opened_as),
        Verb::BoxHost => crate::remote::serve_control_channel(),
        Verb::BoxSync => crate::remote::serve_sync(),
        Verb::BoxInit { socket } => crate::init::main(&socket),
        Verb::BoxLodger => crate::init::lodge(),
        Verb::BoxKeeper { session } => runtime::keep(&session),
        Verb::BoxKernel => crate::doctor::launch_kernel(),
    }
    .map(|()| 0)
}
