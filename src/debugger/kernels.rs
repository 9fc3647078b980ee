//! Attaches cuda-gdb to a process for a moment, to see which kernel it is running.

use super::GdbOptions;
use super::attach::{command_in_session, job_for_process};
use crate::error::Result;
use crate::findings::backtrace::{self, COMMANDS, SETTINGS};
use crate::findings::dump::KernelState;
use crate::lease::ListedSession;
use crate::plan::Streams;
use crate::probe::descendants::ProcessInfo;
use crate::probe::toolkit::Tool;
use crate::session::{SessionClient, attach_outside};

/// Which cuda-gdb to use.
pub enum DebuggerPlace<'a> {
    /// That of the session which the process is in.
    Session(&'a ListedSession),
    /// This one, for a process that is in no session.
    Host(&'a Tool),
}

pub fn running_kernels(place: &DebuggerPlace, target: &ProcessInfo) -> Result<Vec<KernelState>> {
    let options = GdbOptions::scripted(&SETTINGS, &COMMANDS);
    let streams = Streams::captured();
    let (_, output) = match place {
        DebuggerPlace::Session(session) => {
            let client = SessionClient::connect(session)?;
            let command = command_in_session(&client, target, &options, false)?;
            client.attach(target.pid, command, streams)?
        }
        DebuggerPlace::Host(debugger) => {
            let job = job_for_process(target, debugger, &options, false)?;
            attach_outside(target.pid, &job, None, streams)?
        }
    };
    backtrace::parse(&output)
}
