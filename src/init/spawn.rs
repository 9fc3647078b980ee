//! Starts a command in the same way as the user's shell would: as a foreground job, with the user's
//! open files, limits and signal settings.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{self, PTracer, Pid, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::error::{Context, Error, Kind, Result};
use crate::protocol::{Inheritance, Job, LIMITS};
use crate::sys::pty::Pty;
use crate::sys::signals::SignalSet;

pub struct Spawner {
    environment: Vec<(OsString, OsString)>,
    /// Each descriptor, and the number that it gets in the command.
    descriptors: Vec<(OwnedFd, RawFd)>,
    child: ChildState,
}

/// What the child process applies to itself between `fork` and `exec`.
#[derive(Clone)]
struct ChildState {
    inheritance: Inheritance,
    /// Each descriptor's present number and its new one.
    renumbering: Vec<(RawFd, RawFd)>,
    terminal: Option<RawFd>,
    /// The session's main init. Its descendants are allowed to attach to the command.
    tracer: Pid,
    /// The signal that the command gets if init is killed.
    parent_death_signal: Signal,
}

impl Spawner {
    /// Also sets init's own working directory and umask, which the command inherits.
    pub fn new(
        job: &Job,
        inheritance: Inheritance,
        received: Vec<OwnedFd>,
        pty: Option<&Pty>,
        main_init: Pid,
    ) -> Result<Self> {
        std::env::set_current_dir(&job.cwd)
            .context(format!("the box cannot enter {}", job.cwd.display()))
            .map_err(|error| error.hint("start from another directory"))?;
        process::umask(Mode::from_raw_mode(inheritance.umask));

        let passed = received.iter().map(AsFd::as_fd).zip(inheritance.descriptors.clone());
        let slave = pty.map(|pty| pty.slave.as_fd());
        let on_terminal = inheritance.on_terminal.iter().filter_map(|&it| Some((slave?, it)));
        let wanted: Vec<_> = passed.chain(on_terminal).collect();
        // Each copy gets a number above all the wanted numbers. So when `dup2` moves one copy to
        // its wanted number, it cannot overwrite another copy.
        let above = wanted.iter().map(|&(_, number)| number + 1).fold(3, RawFd::max);
        let copy = |(file, number)| Ok((fcntl_dupfd_cloexec(file, above)?, number));
        let descriptors: io::Result<Vec<_>> = wanted.into_iter().map(copy).collect();
        let descriptors = descriptors
            .context("cannot pass an open file to the command")
            .map_err(|error| error.hint("raise the limit with `ulimit -n`, or close some files"))?;
        let child = ChildState {
            inheritance,
            renumbering: descriptors.iter().map(|(file, to)| (file.as_raw_fd(), *to)).collect(),
            terminal: slave.map(|slave| slave.as_raw_fd()),
            tracer: main_init,
            parent_death_signal: Signal::KILL,
        };
        Ok(Self { environment: job.environment.clone(), descriptors, child })
    }

    pub fn ignored_signals(&self) -> SignalSet {
        self.child.inheritance.ignored_signals
    }

    pub fn spawn(&self, argv: &[OsString]) -> Result<Pid> {
        self.spawn_with(argv, self.child.clone())
    }

    /// Sends the compiler's output to standard error, since standard output is the program's.
    pub fn spawn_compiler(&self, argv: &[OsString]) -> Result<Pid> {
        let mut child = self.child.clone();
        child.renumbering.push((libc::STDERR_FILENO, libc::STDOUT_FILENO));
        self.spawn_with(argv, child)
    }

    /// If init is killed, the debugger gets SIGTERM, so that it can still remove its breakpoints.
    pub fn spawn_attaching_debugger(&self, argv: &[OsString]) -> Result<Pid> {
        self.spawn_with(
            argv,
            ChildState { parent_death_signal: Signal::TERM, ..self.child.clone() },
        )
    }

    fn spawn_with(&self, argv: &[OsString], child: ChildState) -> Result<Pid> {
        let (program, arguments) = argv.split_first().ok_or_else(|| Error::new("no command"))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(self.environment.clone()).process_group(0);
        // `Command` reports a failed `exec` through a new pipe, which `dup2` would overwrite if it
        // had a wanted number. These copies occupy the wanted numbers that are unused.
        let _placeholders: Vec<_> =
            self.descriptors.iter().map(|(file, at)| fcntl_dupfd_cloexec(file, *at)).collect();
        // SAFETY: `apply` allocates nothing, and makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                child.apply();
                Ok(())
            });
        }
        let child = command.spawn().map_err(|error| {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            Error::new(format!("cannot execute {} in the box", program.display()))
                .caused_by(&error)
                .kind(if is_missing { Kind::NotFound } else { Kind::CannotExecute })
                .hint("check its name, and that the box can see it")
        })?;
        Ok(Pid::from_child(&child))
    }
}

impl ChildState {
    /// Failures are ignored: an engine may confine the box to other processors or lower limits.
    fn apply(&self) {
        let inherited = &self.inheritance;
        let _ = process::set_parent_process_death_signal(Some(self.parent_death_signal));
        // Under Yama, this lets a debugger that init starts attach to the command.
        let _ = process::set_ptracer(PTracer::ProcessID(self.tracer));

        // SIGTTOU would suspend this process when it calls `tcsetpgrp` from the background.
        SignalSet::of([Signal::TTOU]).block_only();
        // SAFETY: these calls take only descriptor numbers, and `Spawner` keeps those open.
        unsafe {
            if let Some(terminal) = self.terminal {
                libc::tcsetpgrp(terminal, libc::getpid());
            }
            for stream in 0..3 {
                libc::close(stream);
            }
            for &(from, to) in &self.renumbering {
                libc::dup2(from, to);
            }
        }
        inherited.ignored_signals.ignore_only();
        inherited.blocked_signals.block_only();

        let mut cpus = CpuSet::new();
        inherited.cpus.iter().for_each(|&cpu| cpus.set(cpu));
        let _ = sched_setaffinity(None, &cpus);
        let _ = process::setpriority_process(None, inherited.nice);
        for (resource, (current, maximum)) in LIMITS.into_iter().zip(inherited.limits) {
            // A hard limit cannot be raised, so on failure, set only the soft limit.
            let _ = process::setrlimit(resource, Rlimit { current, maximum }).or_else(|_| {
                process::setrlimit(resource, Rlimit { current, ..process::getrlimit(resource) })
            });
        }
    }
}
