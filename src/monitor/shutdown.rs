//! Delays a process that exits or destroys its CUDA context, so that the driver can report a late
//! fault.
//!
//! With dumps on, a kernel whose last write faults still ends normally, and one of the driver's
//! threads reports the fault some time later. A program that exits in that time would seem to
//! succeed, and one that destroys its context would hang. So each function that does either has a
//! breakpoint at its start.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::dump_name;
use super::stop::DUMP_TIMEOUT;
use crate::findings::DESTROYING_FUNCTIONS;
use crate::probe::descendants::{is_context_thread, uses_gpu};
use crate::probe::process;
use crate::snapshot::StackReader;
use crate::sys::ptrace::{self, BREAKPOINT, Registers, Status};

const DELAY: Duration = Duration::from_millis(200);
const EXITING: [&str; 2] = ["exit", "_exit"];

#[derive(Default)]
pub struct Shutdowns {
    /// The addresses of each process's breakpoints. One that has begun to exit needs none.
    watched: HashMap<Pid, Vec<u64>>,
    /// By address. A forked child has its parent's breakpoints too.
    breakpoints: HashMap<u64, Breakpoint>,
    delayed: Vec<Delayed>,
    /// A context's thread starts more threads in order to write a dump, and then aborts the process.
    dumping_since: HashMap<Pid, Instant>,
}

struct Breakpoint {
    replaced: [u8; BREAKPOINT.len()],
    is_exit: bool,
}

struct Delayed {
    process: Pid,
    thread: Pid,
    since: Instant,
}

impl Shutdowns {
    /// Call this for a thread that has created another. The driver starts a thread for each context,
    /// so a breakpoint that was removed for an earlier context is set again.
    pub fn after_new_thread(&mut self, creator: Pid, stacks: &mut StackReader) -> Option<()> {
        let process = process::of_thread(creator)?;
        if is_context_thread(creator) {
            self.dumping_since.insert(process, Instant::now());
        }
        if !self.watched.contains_key(&process) && uses_gpu(&process) {
            let addresses = self.find_breakpoints(process, stacks).unwrap_or_default();
            self.watched.insert(process, addresses);
        }
        // A delayed thread is about to run the code that its breakpoint has replaced.
        let is_delayed = self.delayed.iter().any(|it| it.process == process);
        let addresses = self.watched.get(&process).filter(|_| !is_delayed)?;
        let memory = addresses.first().and_then(|_| writable_memory(creator))?;
        addresses.iter().try_for_each(|&address| memory.write_all_at(&BREAKPOINT, address)).ok()
    }

    fn find_breakpoints(&mut self, process: Pid, stacks: &mut StackReader) -> Option<Vec<u64>> {
        let (memory, mut addresses) = (process::memory(process)?, Vec::new());
        for (library, names, is_exit) in
            [("libc.so", &EXITING[..], true), ("libcuda.so", &DESTROYING_FUNCTIONS, false)]
        {
            for address in stacks.functions(process, library, names) {
                let mut replaced = [0; BREAKPOINT.len()];
                memory.read_exact_at(&mut replaced, address).ok()?;
                if replaced != BREAKPOINT {
                    self.breakpoints.insert(address, Breakpoint { replaced, is_exit });
                }
                addresses.extend(self.breakpoints.contains_key(&address).then_some(address));
            }
        }
        Some(addresses)
    }

    /// Call this when a process has ended, or has executed another program.
    pub fn forget(&mut self, process: Pid) {
        self.watched.remove(&process);
        self.dumping_since.remove(&process);
    }

    /// Call this for a thread that has got SIGTRAP. If it is at one of the breakpoints, removes
    /// that breakpoint and delays the thread. Otherwise returns `None`.
    pub fn delay(&mut self, thread: Pid) -> Option<()> {
        let registers = Registers::of(thread)?.before_breakpoint();
        let breakpoint = self.breakpoints.get(&registers.pc())?;
        let process = process::of_thread(thread)?;
        writable_memory(thread)?.write_all_at(&breakpoint.replaced, registers.pc()).ok()?;
        registers.set(thread)?;
        match self.watched.get_mut(&process).filter(|addresses| !addresses.is_empty()) {
            Some(addresses) => {
                if breakpoint.is_exit {
                    addresses.clear();
                }
                self.delayed.push(Delayed { process, thread, since: Instant::now() });
            }
            None => ptrace::resume(thread, Status::Other),
        }
        Some(())
    }

    /// Lets threads go on once their delay is over. Returns when to call this again.
    pub fn release_due(&mut self, artifacts: &Path) -> Option<Duration> {
        let is_due = |delayed: &mut Delayed| {
            let since = self.dumping_since.get(&delayed.process);
            let is_dumping = || {
                since.is_some_and(|it| it.elapsed() < DUMP_TIMEOUT)
                    || artifacts.join(dump_name(delayed.process)).exists()
            };
            let waited = delayed.since.elapsed();
            waited >= DUMP_TIMEOUT || (waited >= DELAY && !is_dumping())
        };
        for delayed in self.delayed.extract_if(.., is_due) {
            ptrace::resume(delayed.thread, Status::Other);
        }
        (!self.delayed.is_empty()).then_some(DELAY / 10)
    }

    pub fn is_delayed(&self, thread: Pid) -> bool {
        self.delayed.iter().any(|it| it.thread == thread)
    }
}

fn writable_memory(process: Pid) -> Option<File> {
    File::options().read(true).write(true).open(format!("/proc/{process}/mem")).ok()
}
