//! The signals that cudabox catches in order to pass them to a command.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::Signal;

use crate::error::{Context, Result};
use crate::plan::Streams;
use crate::sys::signal_scope::ScopeDetector;
use crate::sys::signals::{FORWARDED, Scope, Signals, TERMINATING, is_ignored, stop_catching};

/// The signals get their original actions back when this is dropped.
pub struct CaughtSignals {
    signals: Signals,
    scope: ScopeDetector,
    /// False for a command whose streams are captured. No signal is caught then.
    is_active: bool,
}

impl CaughtSignals {
    /// Also catches the signals that were ignored when cudabox started, since the command may
    /// handle them.
    pub fn new(streams: Streams) -> Result<Self> {
        let is_active = !streams.is_captured;
        let caught = FORWARDED.into_iter().chain([Signal::CONT, Signal::WINCH]);
        let signals =
            Signals::catch(caught.filter(|_| is_active)).context("cannot catch signals")?;
        Ok(Self { signals, scope: ScopeDetector::default(), is_active })
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// From now on, finds out whether each signal was sent to the whole process group. This starts
    /// a process, so call this method while cudabox is waiting for something else.
    pub fn detect_scopes(&mut self) {
        if self.is_active {
            self.scope = ScopeDetector::start();
        }
    }

    pub fn take(&mut self) -> Vec<(Signal, Scope)> {
        self.scope.classify(self.signals.take())
    }

    /// Takes the pending signals, and returns one that asks cudabox to end, if there is one.
    pub fn take_termination(&mut self) -> Option<Signal> {
        let mut signals = self.take().into_iter().map(|(signal, _)| signal);
        signals.find(|&signal| TERMINATING.contains(&signal) && !is_ignored(signal))
    }
}

impl AsFd for CaughtSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for CaughtSignals {
    fn drop(&mut self) {
        if self.is_active {
            stop_catching();
        }
    }
}
