//! Attaches cuda-gdb to a process for a moment, to see which kernel it is running.

use std::ffi::OsString;
use std::path::Path;

use super::GdbOptions;
use super::attach::{Attach, check_target};
use crate::error::Result;
use crate::findings::backtrace::{self, COMMANDS, SETTINGS};
use crate::findings::dump::KernelState;
use crate::lease::ListedSession;
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::protocol::Job;
use crate::session::{SessionClient, capture_attached};

/// Which cuda-gdb to use.
pub enum DebuggerPlace<'a> {
    /// That of the session which the process is in.
    Session(&'a ListedSession),
    /// This one, for a process that is in no session.
    Host(&'a Path),
}

pub fn running_kernels(place: &DebuggerPlace, target: &ProcessInfo) -> Result<Vec<KernelState>> {
    let options = GdbOptions::scripted(&SETTINGS, &COMMANDS);
    let output = match place {
        DebuggerPlace::Session(session) => {
            let client = SessionClient::connect(session)?;
            let Attach { argv, place } = Attach::new(&client.details, target, &options)?;
            client.capture_attached(target.pid, place, argv)?
        }
        DebuggerPlace::Host(debugger) => {
            check_target(target, process::is_traceable(target.pid), None)?;
            let mut argv = vec![OsString::from(debugger)];
            argv.extend(options.argv());
            argv.push(format!("--pid={}", target.pid).into());
            // The debugger and the driver find each other through files in `TMPDIR`.
            let shared = ["TMPDIR", "CUDA_VISIBLE_DEVICES"];
            let is_shared = |(name, _): &(OsString, OsString)| shared.iter().any(|it| name == it);
            let own = std::env::vars_os().filter(|it| !is_shared(it) && it.0 != "PYTHONHOME");
            let environment =
                own.chain(process::environment(target.pid).into_iter().filter(is_shared));
            let job =
                Job { cwd: "/".into(), environment: environment.collect(), argv, ..Job::default() };
            capture_attached(target.pid, &job)?
        }
    };
    backtrace::parse(&output)
}
