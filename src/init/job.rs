//! Starts a command as the user's shell would have: as a foreground job, with their files.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Pid, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::pty::Pty;
use crate::error::{Context, Error, Kind, Result};
use crate::probe::libraries::Environment;
use crate::protocol::{Inheritance, Job, LIMITS};

pub struct Launcher {
    environment: Environment,
    /// Each descriptor, and the number that it is to have.
    descriptors: Vec<(OwnedFd, RawFd)>,
    terminal: Option<RawFd>,
    ignored_signals: Vec<i32>,
    init: Pid,
}

impl Launcher {
    /// Readies the box, and init's own inheritable state, for a job.
    pub fn new(
        job: &Job,
        inheritance: Inheritance,
        received: Vec<OwnedFd>,
        pty: Option<&Pty>,
        init: Pid,
    ) -> Result<Self> {
        super::furnish::furnish(job)?;
        std::env::set_current_dir(&job.cwd)
            .context(format!("the box cannot enter {}", job.cwd.display()))
            .map_err(|error| error.hint("start from another directory"))?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(inheritance.umask));
        let mut cpus = CpuSet::new();
        inheritance.cpus.iter().for_each(|&cpu| cpus.set(cpu));
        // An engine may confine the box to other processors or lower limits, which is its right.
        let _ = sched_setaffinity(None, &cpus);
        for ((_, resource), current) in LIMITS.into_iter().zip(inheritance.limits) {
            let _ = setrlimit(resource, Rlimit { current, ..getrlimit(resource) });
        }

        let passed = received.iter().map(AsFd::as_fd).zip(inheritance.descriptors);
        let slave = pty.map(|pty| pty.slave.as_fd());
        let on_terminal = inheritance.on_terminal.iter().filter_map(|&it| Some((slave?, it)));
        let wanted: Vec<_> = passed.chain(on_terminal).collect();
        // Copies above every wanted number cannot be overwritten while they are put in place.
        let above = wanted.iter().map(|&(_, number)| number + 1).max().unwrap_or(0);
        let descriptors = wanted.into_iter().map(|(file, number)| {
            Ok((fcntl_dupfd_cloexec(file, above).context("cannot pass an open file")?, number))
        });
        Ok(Self {
            environment: job.environment.clone(),
            descriptors: descriptors.collect::<Result<_>>()?,
            terminal: slave.map(|slave| slave.as_raw_fd()),
            ignored_signals: inheritance.ignored_signals,
            init,
        })
    }

    pub fn start(&self, words: &[OsString]) -> Result<Pid> {
        self.spawn(words, false)
    }

    /// Starts a step of cudabox's own, whose output must stay off standard output.
    pub fn start_aside(&self, words: &[OsString]) -> Result<Pid> {
        self.spawn(words, true)
    }

    fn spawn(&self, words: &[OsString], aside: bool) -> Result<Pid> {
        let (program, arguments) = words.split_first().ok_or_else(|| Error::new("no command"))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.environment).process_group(0);

        let mut moves: Vec<_> =
            self.descriptors.iter().map(|(file, number)| (file.as_raw_fd(), *number)).collect();
        moves.extend(aside.then_some((libc::STDERR_FILENO, libc::STDOUT_FILENO)));
        // `spawn` reports failure through a pipe, which must not land on a wanted number.
        let _occupied: Vec<_> =
            self.descriptors.iter().map(|(file, at)| fcntl_dupfd_cloexec(file, *at)).collect();
        let (terminal, ignored) = (self.terminal, self.ignored_signals.clone());
        let init = self.init.as_raw_pid() as libc::c_ulong;
        // SAFETY: between fork and exec this makes only async-signal-safe calls, on descriptors
        // that outlive the spawn.
        unsafe {
            command.pre_exec(move || {
                // With no PID namespace, nothing else ends the command if init itself is killed.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // Under Yama, this lets `attach` reach the command.
                libc::prctl(libc::PR_SET_PTRACER, init);
                if let Some(terminal) = terminal {
                    libc::signal(libc::SIGTTOU, libc::SIG_IGN);
                    libc::tcsetpgrp(terminal, libc::getpid());
                    libc::signal(libc::SIGTTOU, libc::SIG_DFL);
                }
                for &signal in &ignored {
                    libc::signal(signal, libc::SIG_IGN);
                }
                for &(from, to) in &moves {
                    libc::dup2(from, to);
                }
                Ok(())
            });
        }
        let child = command.spawn().map_err(|error| {
            let missing = error.kind() == io::ErrorKind::NotFound;
            Error::new(format!("cannot execute {} in the box", program.display()))
                .because(&error)
                .kind(if missing { Kind::NotFound } else { Kind::CannotExecute })
                .hint("check its name, and that the box can see it")
        })?;
        Ok(Pid::from_child(&child))
    }
}
