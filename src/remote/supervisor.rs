//! Supervises the worker: the remote cudabox process that runs the requested verb.
//!
//! The supervisor delivers forwarded signals, and ends the worker if the connection is lost. The
//! supervisor is a separate process because `ssh` exits with 255 whenever a signal kills the remote
//! command. If a signal kills the worker, the supervisor exits with the status that a shell would
//! report.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{io, mem, thread};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::protocol::ForwardedSignal;
use super::server::ControlChannel;
use crate::sys::command::fork;
use crate::sys::signals::{BlockedSignals, FORWARDED, Scope, shell_status};

/// How long the worker may clean up after the connection is lost.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Tells the caller of [`fork_worker`] which process it now is.
pub enum Forked {
    Worker,
    /// The worker has ended with this exit status.
    Supervisor(u8),
}

/// Forks. Returns at once in the worker, and returns in the supervisor when the worker has ended.
///
/// # Safety
///
/// The process must have only one thread.
pub unsafe fn fork_worker(control: ControlChannel) -> io::Result<Forked> {
    // Both processes are in one process group, and a signal to the group is meant for the worker.
    let blocked = BlockedSignals::new(FORWARDED);
    // SAFETY: there is only one thread, so the child can run any code.
    let Some(worker) = (unsafe { fork() })? else {
        // Without a supervisor, nothing would free the GPU when the connection is lost.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        drop(blocked);
        return Ok(Forked::Worker);
    };
    // The signals stay blocked until this process exits, since a pending signal would kill it.
    mem::forget(blocked);
    thread::Builder::new().spawn(move || deliver_signals(control, worker))?;
    let ended = retry_on_intr(|| process::waitpid(Some(worker), WaitOptions::empty()))?;
    let status = ended.map(|(_, status)| shell_status(ExitStatus::from_raw(status.as_raw())));
    status.map(Forked::Supervisor).ok_or_else(|| io::Error::other("it has no exit status"))
}

/// Errors from `kill` are ignored, because they happen only if the worker has already ended.
fn deliver_signals(mut control: ControlChannel, worker: Pid) {
    while let Some(ForwardedSignal { number, scope }) = control.next_signal() {
        let _ = Signal::from_named_raw(number).map(|signal| match scope {
            Scope::Process => process::kill_process(worker, signal),
            // sshd starts each channel in a new process group, so this does not reach `box-host`.
            Scope::Group => process::kill_current_process_group(signal),
        });
    }
    // The connection is lost. A closed terminal would send SIGHUP to the group in the same way.
    let _ = process::kill_current_process_group(Signal::HUP);
    thread::sleep(GRACE_PERIOD);
    // When the worker dies, the box's init kills everything in the box.
    let _ = process::kill_process(worker, Signal::KILL);
}
