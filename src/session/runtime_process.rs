//! The child process that lives as long as a box.
//!
//! That process is bubblewrap, or the keeper (the process that drives Docker or Podman). With
//! `--runtime none` it is init itself, the process that starts the command.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};

use super::signals::CaughtSignals;
use crate::init::reap::kill_descendants;
use crate::probe::process::{Stat, children};
use crate::runtime::Runtime;
use crate::sys::job_control::session_id;
use crate::sys::poll::{Interest, readable, wait};
use crate::sys::startup::close_descriptors_on_exec;
use crate::ui::{TICK, Ui};

/// How long cudabox waits for a box to be removed. Saving an image's files can take minutes.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);
const IMAGE_REMOVAL_TIMEOUT: Duration = Duration::from_secs(600);
const TIMEOUT_AFTER_SIGNAL: Duration = Duration::from_secs(3);

pub struct RuntimeProcess {
    pub name: String,
    is_container: bool,
    pub runs_image: bool,
    child: Child,
    /// The pipe from the child's standard error, or `None` once it has closed. It closes when both
    /// the child and init have ended.
    stderr: Option<ChildStderr>,
    log: Vec<u8>,
    /// If cudabox adopts the box's orphans: the children that cudabox had before the box started.
    earlier_children: Option<Vec<Pid>>,
}

impl RuntimeProcess {
    /// With `adopts_orphans`, the box's processes become cudabox's children if init is killed.
    pub fn spawn(
        runtime: &Runtime,
        mut command: Command,
        adopts_orphans: bool,
    ) -> io::Result<Self> {
        let is_container = matches!(runtime, Runtime::Engine(_));
        let earlier_children =
            (adopts_orphans && !is_container).then(|| children(process::getpid()));
        if earlier_children.is_some() {
            process::set_child_subreaper(Some(process::getpid()))?;
        }
        // NVML may have left a GPU's device open, and the box must not inherit that descriptor.
        close_descriptors_on_exec();
        // SAFETY: setsid is async-signal-safe. After it, the terminal's signals do not reach the
        // runtime.
        unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (name, stderr) = (runtime.to_string(), child.stderr.take());
        Ok(Self {
            name,
            is_container,
            runs_image: false,
            child,
            stderr,
            log: Vec::new(),
            earlier_children,
        })
    }

    pub fn is_container(&self) -> bool {
        self.is_container
    }

    /// Call [`Self::read_log`] when this is ready.
    pub fn interest(&self) -> Interest<'_> {
        self.stderr.as_ref().and_then(readable)
    }

    pub fn read_log(&mut self) {
        let mut chunk = [0; 4096];
        match self.stderr.as_mut().map(|stderr| stderr.read(&mut chunk)) {
            Some(Ok(count @ 1..)) => self.log.extend(&chunk[..count]),
            _ => {
                self.stderr = None;
                let _ = self.child.wait();
            }
        }
    }

    pub fn has_exited(&self) -> bool {
        self.stderr.is_none()
    }

    /// What the process has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log).into_owned()
    }

    /// Waits for the process to exit. Returns false if the time is up first.
    ///
    /// Ctrl-C ends the wait at once. Another terminating signal only shortens the wait, because
    /// that signal may be a repeat of the signal that has just ended the command.
    pub fn wait(&mut self, signals: &mut CaughtSignals, timeout: Duration, ui: Ui) -> bool {
        let (mut deadline, mut spinner) = (Instant::now() + timeout, None);
        while !self.has_exited() && Instant::now() < deadline {
            let Ok([has_log, _]) = wait([self.interest(), readable(signals)], Some(TICK)) else {
                break;
            };
            match signals.take_termination() {
                Some(Signal::INT) => break,
                Some(_) => deadline = deadline.min(Instant::now() + TIMEOUT_AFTER_SIGNAL),
                None if has_log => self.read_log(),
                None => spinner.get_or_insert_with(|| ui.spinner("removing the box")).tick(),
            }
        }
        self.has_exited()
    }

    /// Waits until the box has been removed. Returns false, and says so, if that takes too long.
    pub fn wait_for_removal(&mut self, signals: &mut CaughtSignals, ui: Ui) -> bool {
        let timeout = if self.runs_image { IMAGE_REMOVAL_TIMEOUT } else { REMOVAL_TIMEOUT };
        let has_exited = self.wait(signals, timeout, ui);
        if !has_exited {
            ui.notice(format!(
                "{} is still removing the box; your next launch will finish the clean-up",
                self.name
            ));
        }
        has_exited
    }

    /// Kills a runtime that has failed to start a box in time. A keeper is left running, because it
    /// must remove its container.
    pub fn abandon(self) {
        if !self.has_exited() && !self.is_container {
            let _ = process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
    }

    /// Kills every process of a box whose init has been killed, and returns when they are dead.
    pub fn kill_orphans(&self) {
        if let Some(earlier_children) = &self.earlier_children {
            // The runtime called `setsid`, so a child in cudabox's own kernel session is not from
            // the box.
            let own_session = session_id();
            kill_descendants(|child| {
                earlier_children.contains(&child)
                    || Stat::of(child).is_some_and(|stat| stat.session == own_session)
            });
        }
    }
}
