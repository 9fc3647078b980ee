//! Reads the native and Python stacks of live processes.
//!
//! A process is stopped only while its stacks are copied. Looking up the names takes longer, and is
//! done afterwards.

mod module;
pub mod python;

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use framehop::{CacheNative, MayAllocateDuringUnwind, Unwinder, UnwinderNative};
use rustix::process::Pid;

use self::module::{MappedModule, Modules};
use self::python::PythonThread;
use crate::findings::{Frame, ProcessRecord, ThreadStack, interleave, is_interpreter};
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::sys::fs::file_name;
use crate::sys::ptrace::{self, Registers};

/// Keeps the symbols that it has read, since a job's processes have the same libraries.
#[derive(Default)]
pub struct StackReader {
    modules: Modules,
}

/// A process's stacks, as addresses.
pub struct Snapshot {
    threads: Vec<NativeThread>,
    python: Vec<PythonThread>,
}

struct NativeThread {
    id: Pid,
    is_running: bool,
    pthread: Option<u64>,
    calls: Vec<(Rc<MappedModule>, u64)>,
}

/// The threads of a process, and which of them are using a processor.
pub struct Threads {
    pub ids: Vec<Pid>,
    running: Vec<Pid>,
}

impl Threads {
    /// Call this before stopping them.
    pub fn of(process: Pid) -> Self {
        let ids = process::live_threads(process);
        let is_running =
            |&id: &Pid| process::status(id, "State").is_some_and(|it| it.starts_with('R'));
        Self { running: ids.iter().copied().filter(is_running).collect(), ids }
    }
}

impl StackReader {
    /// Attaches to a process, copies its stacks and detaches. If it cannot be attached to, only its
    /// Python stacks are read.
    pub fn read_process(&mut self, info: &ProcessInfo) -> ProcessRecord {
        let Some(pid) = info.id() else { return record_of(info) };
        let threads = Threads::of(pid);
        let is_suspended = process::status(pid, "State").is_some_and(|it| it.starts_with('T'));
        let stopped =
            ptrace::stop(threads.ids.iter().copied().filter(|&id| ptrace::attach(id).is_ok()));
        let snapshot = self.snapshot(pid, &threads, Registers::of);
        stopped.into_iter().for_each(|(thread, status)| ptrace::detach(thread, status));
        ProcessRecord { is_suspended, threads: snapshot.stacks(), ..record_of(info) }
    }

    /// The addresses in a process of those of these functions that a library exports. The library's
    /// name has one of the `prefixes`.
    pub fn functions(&mut self, process: Pid, prefixes: &[&str], names: &[&str]) -> Vec<u64> {
        let mut ranges = self.modules.of_process(process);
        ranges.retain(|it| {
            prefixes.iter().any(|prefix| file_name(it.path.as_ref()).starts_with(prefix))
        });
        names.iter().filter_map(|name| ranges.iter().find_map(|it| it.exported(name))).collect()
    }

    /// `registers` returns `None` for a thread that is not stopped.
    pub fn snapshot(
        &mut self,
        process: Pid,
        threads: &Threads,
        registers: impl Fn(Pid) -> Option<Registers>,
    ) -> Snapshot {
        // The main thread has no memory in `/proc` once it has ended.
        let process = threads.ids.first().copied().unwrap_or(process);
        let modules = self.modules.of_process(process);
        let mut unwinder = UnwinderNative::<_, MayAllocateDuringUnwind>::new();
        modules.iter().for_each(|module| unwinder.add_module(module.for_unwinding()));
        let module_at =
            |address| modules.iter().find(|it| it.addresses.contains(&address)).cloned();
        let memory = process::memory(process);
        let read = |address| {
            let mut word = [0; 8];
            memory.as_ref()?.read_exact_at(&mut word, address).ok()?;
            Some(u64::from_ne_bytes(word))
        };

        let mut cache = CacheNative::new();
        let mut unwind = |mut registers: Registers| {
            // After a call through a bad pointer, only the caller's address is of any use.
            if module_at(registers.pc()).is_none() {
                registers = registers
                    .of_caller(read)
                    .filter(|it| module_at(it.pc()).is_some())
                    .unwrap_or(registers);
            }
            let mut read = |address| read(address).ok_or(());
            let mut frames = unwinder.iter_frames(
                registers.pc(),
                registers.for_unwinding(),
                &mut cache,
                &mut read,
            );
            let addresses = std::iter::from_fn(|| frames.next().ok()?).take(ThreadStack::MAX_CALLS);
            let addresses = addresses.map(|address| address.address_for_lookup());
            addresses.filter_map(|address| Some((module_at(address)?, address))).collect()
        };
        let threads = threads.ids.iter().map(|&id| {
            let registers = registers(id);
            let calls = registers.map(&mut unwind).unwrap_or_default();
            // Ctrl-C stops a traced thread before its state can be read.
            let is_running =
                threads.running.contains(&id) || registers.is_some_and(|it| it.was_computing());
            NativeThread { id, is_running, pthread: registers.and_then(|it| it.pthread()), calls }
        });
        let threads = threads.collect();
        let has_python = modules.iter().any(|module| is_interpreter(&module.path));
        Snapshot { threads, python: if has_python { python::threads(process) } else { Vec::new() } }
    }
}

impl Snapshot {
    /// The main thread comes first.
    pub fn stacks(mut self) -> Vec<ThreadStack> {
        // A job's threads mostly wait in the same few places.
        let mut known = HashMap::<u64, Vec<Frame>>::new();
        let stack = |thread: NativeThread| {
            let id = thread.id.as_raw_pid().unsigned_abs();
            let native = thread.calls.iter().flat_map(|(module, address)| {
                known.entry(*address).or_insert_with(|| module.frames(*address)).clone()
            });
            let python = self.python.iter_mut().find(|python| match thread.pthread {
                Some(pthread) => python.pthread == pthread,
                None => python.id == Some(id.into()),
            });
            let python = python.map(|it| std::mem::take(&mut it.frames)).unwrap_or_default();
            let frames = interleave(native.collect(), python);
            ThreadStack { id, is_running: thread.is_running, frames }
        };
        self.threads.into_iter().map(stack).collect()
    }
}

/// A record that has only the process's identity.
pub fn record_of(info: &ProcessInfo) -> ProcessRecord {
    // A data loader's workers inherit the rank's variables, but are not that rank.
    let rank = info.rank.filter(|_| !info.is_fork);
    ProcessRecord { pid: info.pid, name: info.name.clone(), rank, ..ProcessRecord::default() }
}
