//! At a timeout or Ctrl-C, records where every process and kernel is, and then ends the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::tracer::Tracer;
use super::{dump_name, pipe_name};
use crate::findings::Stop;
use crate::probe::descendants::{ProcessInfo, list_descendants};
use crate::probe::{dump, process};
use crate::sys::ptrace::{self, Status};

/// A dump normally arrives in about a second.
pub(super) const DUMP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the job has to clean up after itself, as by saving a checkpoint.
const EXIT_GRACE: Duration = Duration::from_secs(30);
/// After this long, the user is told what the delay is.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
/// For this long, the first Ctrl-C may still be arriving at some of the job's processes.
const INTERRUPT_DELIVERY: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Tracer<'_> {
    pub(super) fn stop_job(mut self, reason: Stop) -> io::Result<()> {
        let is_traced = self.log.trace_error.is_none();
        // `cudabox exec` also starts processes under init.
        let mut processes = list_descendants(self.init);
        processes.retain(|info| info.is_traced || !is_traced);
        self.log.stop = Some(reason);
        for info in &processes {
            let record = self.record(info);
            record.was_stopped = true;
            if let Some(pid) = info.id().filter(|_| record.threads.is_empty()) {
                self.record(info).threads = self.read_stacks(pid, None);
            }
        }
        self.save();

        // A dump ends the process's use of the GPU, so such a process cannot go on afterwards.
        let (dumping, others): (Vec<_>, Vec<_>) =
            processes.iter().partition(|it| self.ask_for_dump(it));
        self.wait_for_dumps(dumping.iter().filter_map(|info| info.id()).collect())?;
        let signal = match reason {
            // Python's faulthandler prints every thread's stack at this signal.
            _ if !is_traced => Signal::ABORT,
            Stop::Interrupt => Signal::INT,
            Stop::Timeout => Signal::TERM,
        };
        for (processes, signal) in [(others, signal), (dumping, Signal::KILL)] {
            for pid in processes.iter().filter_map(|info| info.id()) {
                let _ = kill_process(pid, signal);
            }
        }
        let mut is_over = self.wait_for_exit(NOTICE_DELAY)?;
        if !is_over {
            let message = "cudabox: waiting for the program to exit; Ctrl-C ends it now\n";
            let _ = std::fs::write("/dev/tty", message);
            is_over = self.wait_for_exit(EXIT_GRACE - NOTICE_DELAY)?;
        }
        self.log.was_killed = !is_over;
        self.save();
        Ok(kill_process(self.program, Signal::KILL)?)
    }

    /// Returns true if the program has ended, or Ctrl-C has been pressed again.
    fn wait_for_exit(&mut self, timeout: Duration) -> io::Result<bool> {
        let began = Instant::now();
        while began.elapsed() < timeout {
            match self.next_event() {
                Some((thread, Status::Signal(libc::SIGINT)))
                    if began.elapsed() > INTERRUPT_DELIVERY && self.is_from_outside(thread) =>
                {
                    return Ok(true);
                }
                Some((thread, status)) => self.resume(thread, status),
                None if !is_alive(self.program) => return Ok(true),
                None => drop(self.wait(Some(POLL_INTERVAL))?),
            }
        }
        Ok(false)
    }

    /// Returns false if the process has no pipe, which means that it has not started CUDA.
    fn ask_for_dump(&self, info: &ProcessInfo) -> bool {
        let pipe = self.options.directories.scratch.join(pipe_name(info.pid));
        let pipe = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe);
        pipe.and_then(|mut pipe| pipe.write_all(b"1\n")).is_ok()
    }

    /// A process aborts after its dump. It is held at that signal, because a launcher that saw it
    /// die would kill the other processes in the middle of their dumps.
    fn wait_for_dumps(&mut self, mut pending: Vec<Pid>) -> io::Result<()> {
        let began = Instant::now();
        while began.elapsed() < DUMP_TIMEOUT {
            match self.next_event() {
                Some((thread, Status::Signal(libc::SIGABRT))) => {
                    pending.retain(|&pid| Some(pid) != process::of_thread(thread));
                }
                Some((thread, Status::Signal(libc::SIGINT))) if self.is_from_outside(thread) => {
                    ptrace::resume(thread, Status::Other);
                }
                Some((thread, status)) => self.resume(thread, status),
                None if pending.is_empty() => break,
                None => {
                    self.wait(Some(POLL_INTERVAL))?;
                    let file = |pid| self.options.directories.artifacts.join(dump_name(pid));
                    pending.retain(|&pid| is_alive(pid) && dump::check(&file(pid)).is_err());
                }
            }
        }
        Ok(())
    }
}

fn is_alive(pid: Pid) -> bool {
    !process::live_threads(pid).is_empty()
}
