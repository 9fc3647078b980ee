//! Reads the stacks of a Python interpreter from outside it. It needs no debug information.

use std::fs;
use std::path::PathBuf;

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use rustix::process::Pid;

use crate::findings::Frame;
use crate::probe::process;

pub struct PythonThread {
    pub pthread: u64,
    /// The kernel's ID for the thread. Python knows it from 3.11 on.
    pub id: Option<u64>,
    pub frames: Vec<Frame>,
}

/// Empty if the interpreter has not started yet, or is of an unknown release.
pub fn threads(process: Pid) -> Vec<PythonThread> {
    // The caller has already stopped the process, if that is possible.
    let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
    let traces =
        PythonSpy::new(process.as_raw_pid(), &config).and_then(|mut it| it.get_stack_traces());
    // A relative name is older than any change of directory, so the first directory is tried first.
    let environment = process::environment(process.as_raw_pid().unsigned_abs());
    let first = environment.into_iter().find(|(name, _)| name == "PWD").map(|(_, it)| it.into());
    let present = fs::read_link(format!("/proc/{process}/cwd")).ok();
    let frame = |frame: &py_spy::Frame| {
        let paths = first.iter().chain(&present).map(|it: &PathBuf| it.join(&frame.filename));
        let path = paths.map(|path| PathBuf::from_iter(path.components())).find(|it| it.exists());
        // Code that has no file has a name such as `<string>`.
        let file = path.map_or_else(|| frame.filename.clone(), |it| it.display().to_string());
        Frame::python(&frame.name, &file, frame.line.try_into().ok())
    };
    let thread = |trace: StackTrace| PythonThread {
        pthread: trace.thread_id,
        id: trace.os_thread_id,
        frames: trace
            .frames
            .iter()
            .filter(|it| !it.is_shim_entry || it.filename != "<shim>")
            .map(frame)
            .collect(),
    };
    traces.unwrap_or_default().into_iter().map(thread).collect()
}
