//! Delays the exit of a process that uses a GPU, so that the driver can report a late fault.
//!
//! With dumps on, a kernel whose last write faults still ends normally, and one of the driver's
//! threads reports the fault some time later. A program that exits in that time would seem to
//! succeed. The delay is at the start of `exit`, before any handler shuts the driver down.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::dump_name;
use super::stop::DUMP_TIMEOUT;
use crate::probe::descendants::uses_gpu;
use crate::probe::process;
use crate::snapshot::StackReader;
use crate::sys::ptrace::{self, BREAKPOINT, Registers, Status};

const DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Exits {
    /// The processes that have a breakpoint, or have had one.
    watched: HashSet<Pid>,
    /// By its address, the code that a breakpoint has replaced. A forked child has it too.
    replaced: HashMap<u64, [u8; BREAKPOINT.len()]>,
    delayed: Vec<Delayed>,
}

struct Delayed {
    process: Pid,
    thread: Pid,
    since: Instant,
    thread_count: usize,
}

impl Exits {
    /// Call this for each new thread. The driver starts a thread in each process that uses a GPU.
    pub fn watch(&mut self, thread: Pid, stacks: &mut StackReader) -> Option<()> {
        let is_new = |pid: &Pid| !self.watched.contains(pid) && uses_gpu(pid);
        let process = process::of_thread(thread).filter(|&pid| pid != thread).filter(is_new)?;
        self.watched.insert(process);
        let (address, memory) = (stacks.libc_function(process, "exit")?, writable_memory(process)?);
        let mut code = [0; BREAKPOINT.len()];
        memory.read_exact_at(&mut code, address).ok().filter(|()| code != BREAKPOINT)?;
        self.replaced.insert(address, code);
        memory.write_all_at(&BREAKPOINT, address).ok()
    }

    /// Call this when a process has ended, or has executed another program.
    pub fn forget(&mut self, process: Pid) {
        self.watched.remove(&process);
    }

    /// Call this for a thread that has got SIGTRAP. If it is at the breakpoint in `exit`, removes
    /// that breakpoint and delays the thread. Otherwise returns `None`.
    pub fn delay(&mut self, thread: Pid) -> Option<()> {
        let registers = Registers::of(thread)?.before_breakpoint();
        let code = self.replaced.get(&registers.pc())?;
        let process = process::of_thread(thread)?;
        writable_memory(process)?.write_all_at(code, registers.pc()).ok()?;
        registers.set(thread)?;
        if self.watched.contains(&process) {
            let thread_count = process::threads(process).len();
            self.delayed.push(Delayed { process, thread, since: Instant::now(), thread_count });
        } else {
            ptrace::resume(thread, Status::Other);
        }
        Some(())
    }

    /// Lets threads go on once their delay is over. Returns when to call this again.
    pub fn release_due(&mut self, artifacts: &Path) -> Option<Duration> {
        let is_due = |exit: &mut Delayed| {
            // The driver starts more threads in order to write a dump, and then aborts the process.
            let is_dumping = || {
                process::threads(exit.process).len() > exit.thread_count
                    || artifacts.join(dump_name(exit.process)).exists()
            };
            let waited = exit.since.elapsed();
            waited >= DUMP_TIMEOUT || (waited >= DELAY && !is_dumping())
        };
        for exit in self.delayed.extract_if(.., is_due) {
            ptrace::resume(exit.thread, Status::Other);
        }
        (!self.delayed.is_empty()).then_some(DELAY / 10)
    }

    pub fn is_delayed(&self, thread: Pid) -> bool {
        self.delayed.iter().any(|exit| exit.thread == thread)
    }
}

fn writable_memory(process: Pid) -> Option<File> {
    File::options().read(true).write(true).open(format!("/proc/{process}/mem")).ok()
}
