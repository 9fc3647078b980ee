//! Finds out whether a signal was sent to cudabox alone, or to its whole process group.
//!
//! `kill -USR1 PID` must reach only the command, while Ctrl-C and `timeout` must reach the
//! command's children too. The kernel does not tell a receiver which kind it got. So a second, idle
//! process stays in the same group with the signals blocked. If that process has the signal pending
//! too, the signal went to the group. There is no race: the kernel signals a group's newest member
//! first, so the idle process gets the signal before cudabox does.

use std::io::{self, Read};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use super::command::own_executable;
use super::signals::{BlockedSignals, FORWARDED, Scope, SignalSet};

/// The hidden verb that runs [`idle`].
pub const VERB: &str = "box-idle";

/// Runs in the second process, until cudabox closes the pipe to that process's standard input.
pub fn idle() {
    let _ = rustix::thread::set_name(c"box-idle");
    let _ = io::stdin().read(&mut [0]);
}

/// Holds no process if none could be started. Every signal then counts as sent to the group.
#[derive(Default)]
pub struct ScopeDetector(Option<Child>);

impl ScopeDetector {
    pub fn start() -> Self {
        let _blocked = BlockedSignals::new(FORWARDED);
        let mut command = own_executable(VERB);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(command.spawn().ok())
    }

    /// Gives the scope of each signal that has just been caught.
    pub fn classify(&mut self, signals: Vec<Signal>) -> Vec<(Signal, Scope)> {
        if !signals.iter().any(|signal| FORWARDED.contains(signal)) {
            return signals.into_iter().map(|signal| (signal, Scope::Group)).collect();
        }
        let pending = self.pending();
        let scope = |signal| match pending {
            Some(pending) if FORWARDED.contains(&signal) && !pending.contains(signal) => {
                Scope::Process
            }
            _ => Scope::Group,
        };
        let classified: Vec<_> = signals.into_iter().map(|it| (it, scope(it))).collect();
        // A pending signal cannot be cleared from outside, so the idle process is replaced.
        if classified.iter().any(|&(_, scope)| scope == Scope::Group) {
            *self = Self::start();
        }
        classified
    }

    fn pending(&self) -> Option<SignalSet> {
        SignalSet::of_process(self.0.as_ref()?.id(), "ShdPnd")
    }
}

impl Drop for ScopeDetector {
    fn drop(&mut self) {
        if let Some(process) = &mut self.0 {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
