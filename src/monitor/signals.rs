//! Records the stacks of a process that is about to crash.

use std::io::{Read, Seek, SeekFrom};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::dump_name;
use super::tracer::Tracer;
use crate::findings::Crash;
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::sys::ptrace::{self, Registers};
use crate::sys::signals::SignalSet;

const CRASHES: [Signal; 6] =
    [Signal::ABORT, Signal::BUS, Signal::FPE, Signal::ILL, Signal::SEGV, Signal::TRAP];
/// A handler that prints a report, as AddressSanitizer's does, uses far less of its stack.
const MAX_HANDLER_STACK: u64 = 256 << 10;

impl Tracer<'_> {
    /// Whether the signal that a thread is about to get comes from the terminal or from cudabox.
    pub(super) fn is_from_outside(&self, thread: Pid) -> bool {
        let sender = ptrace::signal_info(thread).and_then(|info| info.sender);
        sender.is_none_or(|sender| sender == self.init.as_raw_pid().unsigned_abs())
    }

    pub(super) fn before_signal(&mut self, thread: Pid, signal: i32) {
        let Some(signal) = CRASHES.into_iter().find(|it| it.as_raw() == signal) else { return };
        let Some((pid, details)) = process::of_thread(thread).zip(ptrace::signal_info(thread))
        else {
            return;
        };
        let sets = ["SigCgt", "SigIgn"].map(|field| SignalSet::of_process(thread, field));
        let is_handled = sets.into_iter().flatten().any(|set| set.contains(signal));
        let crash = Crash {
            signal: signal.as_raw(),
            thread: thread.as_raw_pid().unsigned_abs(),
            address: details.address.filter(|_| [Signal::SEGV, Signal::BUS].contains(&signal)),
            sender: details.sender.filter(|&sender| sender != pid.as_raw_pid().unsigned_abs()),
            is_fatal: !is_handled,
        };
        // A handler such as Python's faulthandler prints a message, and raises a signal itself.
        let (crash, registers) = match self.fault_being_handled(thread) {
            Some((fault, registers)) => (Crash { is_fatal: !is_handled, ..fault }, Some(registers)),
            // Runtimes such as Java's handle thousands of faults. But `abort` does not return.
            None if is_handled && signal != Signal::ABORT => {
                self.handled_faults.extend(Registers::of(thread).map(|it| (thread, (crash, it))));
                return;
            }
            None => (crash, None),
        };
        self.record_crash(pid, crash, (thread, registers));
        if self.options.directories.artifacts.join(dump_name(pid)).exists() {
            skip_host_core_dump(pid);
        }
    }

    pub(super) fn before_exit(&mut self, thread: Pid) -> Option<()> {
        if self.log.first_sigkill.is_none() && ptrace::is_killed(thread) {
            self.record_sigkill(process::of_thread(thread)?);
        }
        // A handler that exits, and does not return, makes its fault a crash.
        let (fault, registers) = self.fault_being_handled(thread)?;
        let crash = Crash { is_fatal: true, ..fault };
        self.record_crash(process::of_thread(thread)?, crash, (thread, Some(registers)));
        Some(())
    }

    /// Once the program has ended, init kills whatever is left. Those deaths explain nothing.
    fn record_sigkill(&mut self, pid: Pid) {
        if !process::live_threads(self.program).is_empty() {
            self.log.first_sigkill = ProcessInfo::of(pid).map(|it| (it.name, it.pid));
            self.save();
        }
    }

    /// While a handler runs, its stack has the registers of the fault, with `sp` just before `pc`.
    fn fault_being_handled(&self, thread: Pid) -> Option<(Crash, Registers)> {
        let &(fault, at_fault) = self.handled_faults.get(&thread)?;
        let (mut memory, mut stack) = (process::memory(thread)?, Vec::new());
        memory.seek(SeekFrom::Start(Registers::of(thread)?.sp())).ok()?;
        // Reading fails at the end of the stack.
        let _ = memory.take(MAX_HANDLER_STACK).read_to_end(&mut stack);
        let saved = [at_fault.sp(), at_fault.pc()].map(u64::to_ne_bytes).concat();
        memchr::memmem::find(&stack, &saved).map(|_| (fault, at_fault))
    }

    fn record_crash(&mut self, pid: Pid, crash: Crash, thread: (Pid, Option<Registers>)) {
        let Some(info) = &ProcessInfo::of(pid) else { return };
        let record = self.failed(info);
        let is_raised_again =
            |first: &Crash| first.signal == crash.signal && first.thread == crash.thread;
        match record.crash {
            Some(first) if first.is_fatal => return,
            Some(first) if is_raised_again(&first) => {
                record.crash = Some(Crash { is_fatal: crash.is_fatal, ..first });
            }
            _ => {
                record.crash = Some(crash);
                // The stacks at a failed assertion are nearer to its cause.
                if record.assertions.is_empty() {
                    self.failed(info).threads = self.read_stacks(pid, Some(thread));
                }
            }
        }
        self.save();
    }
}

/// After a GPU fault, a core dump of the host process is of no use, and can take minutes to write.
fn skip_host_core_dump(process: Pid) {
    // A limit of 1 also stops a dump that would go to a program, such as Ubuntu's apport.
    let limit = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
    let _ = prlimit(Some(process), Resource::Core, limit(1));
}
