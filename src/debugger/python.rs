//! The two hidden verbs behind `py-bt`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, PTracer, Pid};

use crate::error::{Context, Error, Result};
use crate::findings::Frame;
use crate::snapshot::python::{PythonThread, threads};
use crate::sys::startup;

pub const STACKS_VERB: &str = "box-python-stacks";
pub const WRAPPER_VERB: &str = "box-traceable";

pub fn stacks(pid: i32) -> Result<Vec<String>> {
    let mut threads = Pid::from_raw(pid).map(threads).unwrap_or_default();
    threads.retain(|thread| !thread.frames.is_empty());
    if threads.is_empty() {
        return Err(Error::new("no thread is running Python code that cudabox can read"));
    }
    threads.sort_by_key(|thread| thread.id);
    let call = |(number, Frame { function, file, line, .. }): (usize, Frame)| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!(
            "#{number:<2} {} at {}{line}",
            function.unwrap_or_default(),
            file.unwrap_or_default()
        )
    };
    let lines = |PythonThread { id, pthread, frames }| {
        let name = id.map_or_else(|| format!("Thread {pthread:#x}"), |id| format!("LWP {id}"));
        [format!("{name}:")].into_iter().chain(frames.into_iter().enumerate().map(call))
    };
    Ok(threads.into_iter().flat_map(lines).collect())
}

/// Becomes the program that cuda-gdb starts. Yama then lets the children of cuda-gdb read it.
pub fn become_traceable(command: &[OsString]) -> Result<()> {
    let _ = process::getppid().map(|debugger| process::set_ptracer(PTracer::ProcessID(debugger)));
    startup::restore();
    Err(Command::new(&command[0]).args(&command[1..]).exec())
        .context(format!("cannot run {}", command[0].display()))
}
