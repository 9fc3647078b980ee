//! Delays a process that exits or destroys its CUDA context, so that the driver can report a late
//! fault.
//!
//! With dumps on, a kernel whose last write faults still ends normally, and one of the driver's
//! threads reports the fault some time later. A program that exits in that time would seem to
//! succeed, and one that destroys its context would hang. So each function that does either has a
//! breakpoint at its start. A thread that hits one runs that one instruction, and is then delayed.
//! Only the release of a context's last reference is delayed, so retains are counted too.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::contexts::{Device, PrimaryContexts};
use super::dump_name;
use super::stop::DUMP_TIMEOUT;
use crate::findings::{C_LIBRARY, DESTROYING_FUNCTIONS, RELEASING_FUNCTIONS};
use crate::probe::descendants::{context_threads, is_context_thread, uses_gpu};
use crate::probe::process;
use crate::snapshot::StackReader;
use crate::sys::ptrace::{self, BREAKPOINT, Registers, Status};

const DELAY: Duration = Duration::from_millis(200);
/// How long the driver may take from starting a dump's threads to creating its file.
const DUMP_START: Duration = Duration::from_secs(5);
const TRAP: Status = Status::Signal(libc::SIGTRAP);
const DRIVER: &[&str] = &["libcuda."];
/// The library that has each kind of function, and the functions' names.
const FUNCTIONS: [(Function, &[&str], &[&str]); 4] = [
    (Function::Exit, &C_LIBRARY, &["exit", "_exit"]),
    (Function::Destroy, DRIVER, &DESTROYING_FUNCTIONS),
    (Function::Retain, DRIVER, &["cuDevicePrimaryCtxRetain"]),
    (Function::Release, DRIVER, &RELEASING_FUNCTIONS),
];

#[derive(Clone, Copy)]
enum Function {
    Exit,
    Destroy,
    Retain,
    Release,
}

#[derive(Default)]
pub struct Shutdowns {
    watched: HashMap<Pid, Watched>,
    /// By address. A forked child has its parent's breakpoints too.
    breakpoints: HashMap<u64, Breakpoint>,
    /// The threads that are running the instruction under a breakpoint, and their registers before it.
    stepping: HashMap<Pid, Registers>,
    delayed: Vec<Delayed>,
}

#[derive(Default)]
struct Watched {
    is_exiting: bool,
    /// The thread that has got SIGABRT, as one does after a dump. Its handler may exit.
    aborting: Option<Pid>,
    contexts: PrimaryContexts,
    /// A context's thread starts more threads in order to write a dump.
    dump_started: Option<Instant>,
}

struct Breakpoint {
    function: Function,
    replaced: [u8; BREAKPOINT.len()],
}

struct Delayed {
    process: Pid,
    thread: Pid,
    since: Instant,
}

impl Watched {
    /// Returns whether the call may end a context that is not ending already.
    fn record_call(
        &mut self,
        function: Function,
        arguments: [u64; 2],
        process: Pid,
        caller: Pid,
    ) -> bool {
        let threads = || context_threads(process);
        match function {
            _ if self.is_exiting || self.aborting == Some(caller) => false,
            Function::Exit => {
                self.is_exiting = true;
                true
            }
            Function::Destroy => true,
            Function::Retain => {
                self.contexts.retain(arguments[1] as Device, caller, threads);
                false
            }
            Function::Release => self.contexts.release(arguments[0] as Device, caller, threads),
        }
    }

    /// After a dump, the driver aborts the process.
    fn is_dumping(&self, dump: &Path) -> bool {
        self.dump_started.is_some_and(|it| it.elapsed() < DUMP_START) || dump.exists()
    }
}

impl Shutdowns {
    /// Call this for a thread that has created another. The driver starts a thread in each process
    /// that uses a GPU.
    pub fn after_new_thread(&mut self, creator: Pid, stacks: &mut StackReader) -> Option<()> {
        let process = process::of_thread(creator)?;
        if let Some(watched) = self.watched.get_mut(&process) {
            watched.dump_started =
                is_context_thread(creator).then(Instant::now).or(watched.dump_started);
            return Some(());
        }
        if !uses_gpu(&process) {
            return None;
        }
        self.watched.insert(process, Watched::default());
        let memory = writable_memory(creator)?;
        for (function, library, names) in FUNCTIONS {
            for address in stacks.functions(process, library, names) {
                let mut replaced = [0; BREAKPOINT.len()];
                memory.read_exact_at(&mut replaced, address).ok()?;
                if replaced != BREAKPOINT {
                    self.breakpoints.insert(address, Breakpoint { function, replaced });
                    memory.write_all_at(&BREAKPOINT, address).ok()?;
                }
            }
        }
        Some(())
    }

    /// Call this when a process has ended, or has executed another program.
    pub fn forget(&mut self, process: Pid) {
        self.watched.remove(&process);
    }

    /// Call this first for each event. Returns whether one of the breakpoints has caused it. The
    /// thread has then been dealt with.
    pub fn handle(&mut self, thread: Pid, status: Status) -> bool {
        if status == Status::Signal(libc::SIGABRT)
            && let Some(watched) =
                process::of_thread(thread).and_then(|it| self.watched.get_mut(&it))
        {
            watched.aborting = Some(thread);
        }
        if let Some(at_call) = self.stepping.get(&thread).copied() {
            // These stops can come between the step and its SIGTRAP.
            match status {
                Status::Other => {
                    ptrace::step(thread);
                    return true;
                }
                Status::Suspended => return false,
                _ => self.stepping.remove(&thread),
            };
            if matches!(status, Status::Signal(_)) {
                writable_memory(thread).map(|it| it.write_all_at(&BREAKPOINT, at_call.pc()));
            }
            // Another thread may have put the breakpoint back before this one could step.
            if status == TRAP && ptrace::has_stepped(thread, at_call.pc()) {
                self.after_step(thread, at_call);
                return true;
            }
        }
        status == TRAP && self.step_over_breakpoint(thread).is_some()
    }

    fn step_over_breakpoint(&mut self, thread: Pid) -> Option<()> {
        let registers = Registers::of(thread)?.before_breakpoint();
        let breakpoint = self.breakpoints.get(&registers.pc())?;
        writable_memory(thread)?.write_all_at(&breakpoint.replaced, registers.pc()).ok()?;
        registers.set(thread)?;
        self.stepping.insert(thread, registers);
        ptrace::step(thread);
        Some(())
    }

    fn after_step(&mut self, thread: Pid, at_call: Registers) {
        let function = self.breakpoints[&at_call.pc()].function;
        let may_end_context = |process: &Pid| {
            let watched = self.watched.get_mut(process);
            watched
                .is_some_and(|it| it.record_call(function, at_call.arguments(), *process, thread))
        };
        // A forked worker has the driver's files, but no context.
        let has_context = |&process: &Pid| !context_threads(process).is_empty();
        match process::of_thread(thread).filter(may_end_context).filter(has_context) {
            Some(process) => self.delayed.push(Delayed { process, thread, since: Instant::now() }),
            None => ptrace::resume(thread, Status::Other),
        }
    }

    /// Lets threads go on once their delay is over. Returns when to call this again.
    pub fn release_due(&mut self, artifacts: &Path) -> Option<Duration> {
        let is_due = |delayed: &mut Delayed| {
            let dump = artifacts.join(dump_name(delayed.process));
            let is_dumping =
                || self.watched.get(&delayed.process).is_some_and(|it| it.is_dumping(&dump));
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
