//! At a timeout or Ctrl-C, records where every process and kernel is, and then ends the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::tracer::Tracer;
use super::{dump_name, pipe_name};
use crate::findings::{ProcessRecord, Stop};
use crate::probe::descendants::{ProcessInfo, list_descendants};
use crate::probe::{dump, process};
use crate::sys::ptrace::Status;
use crate::sys::signals::SignalSet;

/// A dump normally arrives in about a second.
pub(super) const DUMP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the job has to clean up after itself, as by saving a checkpoint.
const EXIT_GRACE: Duration = Duration::from_secs(30);
/// After this long, the user is told what the delay is.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
/// For this long, the first Ctrl-C may still be arriving at some of the job's processes.
const INTERRUPT_DELIVERY: Duration = Duration::from_millis(100);
/// A process that waits for a GPU at one line for this long is taken to be stuck.
const LONGEST_GPU_WAIT: Duration = Duration::from_secs(2);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(37);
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
                self.record(info).is_suspended = self.stopped.contains(&(pid, Status::Suspended));
            }
        }
        self.save();
        // A suspended process could neither write a dump nor act on a signal.
        let suspended = processes.iter().filter(|info| self.record(info).is_suspended);
        suspended.for_each(|info| send(info, Signal::CONT));

        let signal = match reason {
            // Python's faulthandler prints every thread's stack at this signal.
            _ if !is_traced => Signal::ABORT,
            Stop::Interrupt => Signal::INT,
            Stop::Timeout => Signal::TERM,
        };
        // A dump ends the process's use of the GPU, so such a process cannot go on afterwards.
        let mut unsignalled = Vec::from_iter(&processes);
        let spared =
            if is_traced { self.able_to_handle(signal, &mut unsignalled)? } else { Vec::new() };
        let dumping: Vec<_> = processes
            .iter()
            .filter(|it| !spared.contains(&it.pid) && self.ask_for_dump(it))
            .collect();
        self.wait_for_dumps(dumping.iter().filter_map(|info| info.id()).collect())?;
        dumping.into_iter().for_each(|info| send(info, Signal::KILL));
        unsignalled.into_iter().for_each(|info| send(info, signal));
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

    /// The processes that have a handler for the signal, and are not stuck waiting for a GPU. Such
    /// a process may save its work at the signal. Those that get it here leave `processes`.
    fn able_to_handle(
        &mut self,
        signal: Signal,
        processes: &mut Vec<&ProcessInfo>,
    ) -> io::Result<Vec<u32>> {
        let (mut waiting, mut able): (Vec<_>, Vec<_>) = processes
            .iter()
            .copied()
            .filter(|it| has_handler(it.pid, signal))
            .partition(|it| self.record(it).waits_for_gpu());
        // A loop of long kernels looks stuck. Python runs its handler only once the wait is over, so
        // the signal tells the two apart.
        let waits_in_python = |info: &mut &ProcessInfo| {
            waiting.iter().any(|it| it.pid == info.pid) && self.record(info).runs_python()
        };
        processes.extract_if(.., waits_in_python).for_each(|info| send(info, signal));
        let began = Instant::now();
        while !waiting.is_empty() && began.elapsed() < LONGEST_GPU_WAIT {
            self.run_for(SAMPLE_INTERVAL)?;
            able.extend(waiting.extract_if(.., |info| {
                let threads = info.id().map(|pid| self.read_stacks(pid, None)).unwrap_or_default();
                let (now, record) =
                    (ProcessRecord { threads, ..Default::default() }, self.record(info));
                record.is_moving = !now.waits_for_gpu() || !record.is_at_same_place(&now);
                record.is_moving
            }));
        }
        for info in &able {
            self.record(info).was_spared_dump = true;
        }
        Ok(able.iter().map(|info| info.pid).collect())
    }

    fn run_for(&mut self, duration: Duration) -> io::Result<()> {
        let began = Instant::now();
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            match self.next_event() {
                Some((thread, status)) => self.resume_without_ending(thread, status),
                None => drop(self.wait(Some(left))?),
            }
        }
        Ok(())
    }

    /// Holds back Ctrl-C, and a launcher's SIGTERM if that would end the process before its dump.
    fn resume_without_ending(&mut self, thread: Pid, status: Status) {
        let is_held_back = match status {
            Status::Signal(libc::SIGINT) => self.is_from_outside(thread),
            Status::Signal(libc::SIGTERM) => !has_handler(thread, Signal::TERM),
            _ => false,
        };
        self.resume(thread, if is_held_back { Status::Other } else { status });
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
                Some((thread, status)) => self.resume_without_ending(thread, status),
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

fn has_handler(pid: impl std::fmt::Display, signal: Signal) -> bool {
    SignalSet::of_process(pid, "SigCgt").is_some_and(|it| it.contains(signal))
}

/// A thread that has just been resumed can take a signal that is sent to the whole process. Python
/// must get it in its main thread, which the kernel too would normally choose.
fn send(process: &ProcessInfo, signal: Signal) {
    let Some(pid) = process.id() else { return };
    let takes_it = SignalSet::of_process(pid, "SigBlk").is_some_and(|it| !it.contains(signal));
    // Sending fails only if the process has ended.
    if takes_it && process::live_threads(pid).contains(&pid) {
        // SAFETY: the call takes only numbers.
        unsafe {
            libc::syscall(libc::SYS_tgkill, pid.as_raw_pid(), pid.as_raw_pid(), signal.as_raw())
        };
    } else {
        let _ = kill_process(pid, signal);
    }
}
