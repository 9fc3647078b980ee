//! The monitor's main loop, and the log that it keeps.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal};

use super::shutdown::Shutdowns;
use super::stderr::Lines;
use super::{BLOCKING, LOG, Options};
use crate::error::Error;
use crate::findings::{Crash, Log, ProcessRecord, Stop, ThreadStack};
use crate::probe::descendants::ProcessInfo;
use crate::snapshot::{StackReader, Threads, record_of};
use crate::sys::poll::{readable, wait};
use crate::sys::ptrace::{self, Registers, Status};
use crate::sys::signals::{SignalSet, Signals};

/// How often a monitor that cannot trace looks for Ctrl-C.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Tracer<'a> {
    pub(super) options: &'a Options,
    pub(super) program: Pid,
    /// All of the job's processes descend from this one, orphans too.
    pub(super) init: Pid,
    pub(super) log: Log,
    /// The threads that are stopped, and have not been dealt with yet.
    pub(super) stopped: VecDeque<(Pid, Status)>,
    pub(super) lines: Lines,
    /// Each thread's latest fault that its program has handled, and its registers at that time.
    pub(super) handled_faults: HashMap<Pid, (Crash, Registers)>,
    /// Thousands of threads may fail an assertion, so the log is not saved for each.
    pub(super) has_unsaved_assertions: bool,
    shutdowns: Shutdowns,
    signals: Signals,
    stacks: StackReader,
}

impl<'a> Tracer<'a> {
    pub fn new(options: &'a Options, program: Pid, init: Pid) -> io::Result<Self> {
        let signals = Signals::catch([Signal::CHILD, Signal::INT])?;
        SignalSet::of([Signal::CHILD, Signal::INT]).unblock();
        let has_blocking_launches = std::env::var_os(BLOCKING).is_some_and(|it| it == "1");
        Ok(Self {
            options,
            program,
            init,
            log: Log { has_blocking_launches, ..Log::default() },
            stopped: VecDeque::new(),
            lines: Lines::default(),
            shutdowns: Shutdowns::default(),
            handled_faults: HashMap::new(),
            has_unsaved_assertions: false,
            signals,
            stacks: StackReader::default(),
        })
    }

    pub fn set_trace_error(&mut self, error: Option<&io::Error>) {
        self.log.trace_error = error.map(|it| Error::new("ptrace").caused_by(it).summary());
        self.save();
    }

    /// Returns once it has stopped the job. If the job ends by itself, init kills the monitor.
    pub fn run(mut self) -> io::Result<()> {
        let deadline = self.options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let reason = loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                break Stop::Timeout;
            }
            let is_interrupted = match self.next_event() {
                Some((thread, status)) => self.handle(thread, status),
                None => self.wait(left)?,
            };
            if is_interrupted {
                break Stop::Interrupt;
            }
        };
        self.stop_job(reason)
    }

    pub(super) fn next_event(&mut self) -> Option<(Pid, Status)> {
        self.stopped.pop_front().or_else(|| ptrace::poll(None))
    }

    /// Waits for the next event. Returns whether Ctrl-C was pressed.
    pub(super) fn wait(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        let interval = self.log.trace_error.as_ref().map(|_| POLL_INTERVAL);
        let next_release = self.shutdowns.release_due(&self.options.directories.artifacts);
        wait(
            [readable(&self.signals)],
            [timeout, interval, next_release].into_iter().flatten().min(),
        )?;
        let is_pending = || {
            SignalSet::of_process(self.program, "ShdPnd").is_some_and(|it| it.contains(Signal::INT))
        };
        Ok(self.signals.take().contains(&Signal::INT) || (interval.is_some() && is_pending()))
    }

    /// Records what matters about an event, and lets the thread go on. Returns whether the event
    /// was Ctrl-C, which is not passed to the thread.
    pub(super) fn handle(&mut self, thread: Pid, status: Status) -> bool {
        if status != Status::SystemCall && std::mem::take(&mut self.has_unsaved_assertions) {
            self.save();
        }
        if self.shutdowns.handle(thread, status) {
            return false;
        }
        match status {
            Status::Signal(libc::SIGINT) if self.is_from_outside(thread) => {
                ptrace::resume(thread, Status::Other);
                return true;
            }
            Status::Exiting => self.before_exit(thread).unwrap_or(()),
            Status::Signal(signal) => self.before_signal(thread, signal),
            Status::SystemCall => self.before_write(thread),
            Status::Ended | Status::Executed => {
                self.lines.forget(thread);
                self.shutdowns.forget(thread);
                self.handled_faults.remove(&thread);
            }
            Status::Cloned => {
                self.shutdowns.after_new_thread(thread, &mut self.stacks).unwrap_or(())
            }
            Status::Suspended | Status::Other => {}
        }
        ptrace::resume(thread, status);
        false
    }

    /// Lets a thread go on, unless it has hit the monitor's own breakpoint.
    pub(super) fn resume(&mut self, thread: Pid, status: Status) {
        if !self.shutdowns.handle(thread, status) {
            ptrace::resume(thread, status);
        }
    }

    /// A process's entry in the log, which is added if there is none yet.
    pub(super) fn record(&mut self, info: &ProcessInfo) -> &mut ProcessRecord {
        let processes = &mut self.log.processes;
        let position = processes.iter().position(|it| it.pid == info.pid).unwrap_or_else(|| {
            processes.push(record_of(info));
            processes.len() - 1
        });
        &mut processes[position]
    }

    /// Like [`Self::record`], for a process that shows a sign of failure.
    pub(super) fn failed(&mut self, info: &ProcessInfo) -> &mut ProcessRecord {
        let record = self.record(info);
        record.failed_at.get_or_insert_with(SystemTime::now);
        record
    }

    /// Stops a process's threads, and reads their stacks. They stay stopped until their events have
    /// been handled. `current` is a thread that is stopped already, with the registers to use for it.
    pub(super) fn read_stacks(
        &mut self,
        process: Pid,
        current: Option<(Pid, Option<Registers>)>,
    ) -> Vec<ThreadStack> {
        let threads = Threads::of(process);
        let is_running = |id: &Pid| {
            current.is_none_or(|it| it.0 != *id)
                && !self.shutdowns.is_delayed(*id)
                && self.stopped.iter().all(|it| it.0 != *id)
        };
        let newly_stopped = ptrace::stop(threads.ids.iter().copied().filter(is_running));
        self.stopped.extend(newly_stopped);
        let registers =
            |id| current.filter(|it| it.0 == id).and_then(|it| it.1).or_else(|| Registers::of(id));
        self.stacks.snapshot(process, &threads, registers).stacks()
    }

    /// Init kills the monitor as soon as the program has ended, so each change is saved at once. A
    /// failure cannot be reported from here.
    pub(super) fn save(&self) {
        if !self.log.processes.is_empty()
            || self.log.trace_error.is_some()
            || self.log.stop.is_some()
            || self.log.first_sigkill.is_some()
        {
            let json = serde_json::to_vec(&self.log).unwrap_or_default();
            let _ = crate::sys::fs::replace(
                &self.options.directories.artifacts.join(LOG),
                &json,
                0o600,
            );
        }
    }
}
