//! Ends a running session.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::Store;
use crate::error::{Error, Result};
use crate::lease::{self, ListedSession};
use crate::plan::SessionPaths;

/// If a session has no stop socket, how long its cudabox has to act on SIGTERM before it is killed.
const TERM_TIMEOUT: Duration = Duration::from_secs(3);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns once the session has ended and its GPUs are free.
pub fn stop(session: &ListedSession) -> Result<()> {
    let (id, name) = (session.info.id, &session.info.name);
    let is_listed = || !lease::find_sessions(|info| info.id == id).is_empty();
    // There is no stop socket if the session has no box yet, or if cudabox 0.1 started it. The
    // session's cudabox is then signalled instead. When that process dies, init (the box's first
    // process) kills the box.
    let mut to_kill = None;
    // A detached session has time limits of its own, and its debugger may be slow to detach.
    let is_detached = || lease::idle_times().contains_key(&(id, session.uid));
    if Store::connect(&session.info, SessionPaths::STOP).is_none() {
        let pid = session.pid.ok_or_else(|| {
            Error::new(format!("cannot stop session {name}"))
                .cause("it was started in another container")
                .hint("stop it from the container that started it")
        })?;
        let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process(pid, signal));
        to_kill = (!is_detached()).then_some(pid);
    }
    let began = Instant::now();
    while is_listed() || !lease::read_table().held_by_session(id).is_empty() {
        if let Some(pid) = to_kill.take_if(|_| began.elapsed() > TERM_TIMEOUT && is_listed()) {
            let _ = kill_process(pid, Signal::KILL);
        }
        if began.elapsed() > STOP_TIMEOUT {
            let message = format!("{name} has not ended after {} s", STOP_TIMEOUT.as_secs());
            let hint = "a process may be stuck in the driver: see `dmesg | grep NVRM`";
            let slow =
                is_detached().then(|| "its debugger may still be detaching: try again".into());
            return Err(Error::new(message).hints(slow).hint(hint));
        }
        sleep(POLL_INTERVAL);
    }
    Ok(())
}
