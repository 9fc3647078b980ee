//! Records the stacks of a process that is about to crash.

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::dump_name;
use super::tracer::Tracer;
use crate::findings::Crash;
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::sys::ptrace::{self, Registers};

const CRASHES: [Signal; 5] = [Signal::ABORT, Signal::BUS, Signal::FPE, Signal::ILL, Signal::SEGV];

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
        let is_handled =
            ["SigCgt", "SigIgn"].iter().any(|set| process::signals(thread, set).contains(signal));
        let mut crash = Crash {
            signal: signal.as_raw(),
            thread: thread.as_raw_pid().unsigned_abs(),
            address: details.address.filter(|_| [Signal::SEGV, Signal::BUS].contains(&signal)),
            sender: details.sender.filter(|&sender| sender != pid.as_raw_pid().unsigned_abs()),
            is_fatal: !is_handled,
        };
        // Runtimes such as Java's handle thousands of faults. But `abort` does not return.
        if is_handled && signal != Signal::ABORT {
            self.handled_faults.insert(thread, (crash, Registers::of(thread)));
            return;
        }
        // A handler such as Python's faulthandler prints a message, and raises the signal again.
        let mut registers = None;
        if let Some((first, at_first)) = self.handled_faults.remove(&thread)
            && first.signal == crash.signal
            && details.sender.is_some()
            && crash.sender.is_none()
        {
            (crash, registers) = (Crash { is_fatal: true, ..first }, at_first);
        }
        let Some(info) = ProcessInfo::of(pid) else { return };
        self.record_crash(&info, pid, crash, (thread, registers));
        if self.options.artifacts.join(dump_name(pid)).exists() {
            skip_host_core_dump(pid);
        }
    }

    fn record_crash(
        &mut self,
        info: &ProcessInfo,
        pid: Pid,
        crash: Crash,
        thread: (Pid, Option<Registers>),
    ) {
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
