//! Starts other programs.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::sys::poll::{readable, wait};

/// Runs this same executable with a hidden verb, even if its file has been replaced since.
///
/// The process has no `cudabox` in its name or arguments, so `pkill -f cudabox` does not match it.
pub fn own_executable(verb: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("box").arg(verb);
    command
}

/// Returns the child's ID in the parent, and `None` in the child.
///
/// # Safety
///
/// The process must have only one thread, so that the child can run any code.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller has only one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// What a program prints on both streams. The program is killed if it takes more than 15 s.
pub fn output(mut command: Command) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + Duration::from_secs(15);
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.process_group(0).spawn()?;
    // `command` holds the pipe's write end. The reader sees end-of-file only once that is closed.
    drop(command);

    let mut printed = Vec::new();
    let mut chunk = [0; 4096];
    let outcome = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            break Err(io::ErrorKind::TimedOut.into());
        }
        if wait([readable(&reader)], Some(left))? == [false] {
            continue;
        }
        match reader.read(&mut chunk) {
            Ok(0) => break Ok(printed),
            Ok(count) => printed.extend(&chunk[..count]),
            Err(error) => break Err(error),
        }
    };
    if outcome.is_err() {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    }
    child.wait()?;
    outcome
}
