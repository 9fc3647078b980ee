//! Collects the box's dead, and ends the living.

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};

use crate::probe::process;

/// Reaps whatever has died, and yields what has happened to one process.
pub fn changes_of(command: Pid) -> impl Iterator<Item = WaitStatus> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok().flatten())
        .filter(move |&(pid, _)| pid == command)
        .map(|(_, status)| status)
}

/// Returns once every descendant is dead, and so has let go of its GPU.
///
/// Killing children, whose own children then become ours, works the same whether or not there
/// is a PID namespace, and can never reach a process outside the session.
pub fn everything() {
    let me = getpid().to_string();
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        let is_child = |pid: &Pid| process::status(*pid, "PPid").as_ref() == Some(&me);
        // This list has those that `hidepid` hides, but some kernels lack it.
        let listed = crate::sys::fs::read_line("/proc/thread-self/children").unwrap_or_default();
        let listed = listed.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let children = listed.chain(process::all().filter(is_child));
        let killed: Vec<_> = children.map(|child| kill_process(child, Signal::KILL)).collect();
        // With no box, sudo can make a child that is not ours to kill.
        if !killed.is_empty() && killed.iter().all(Result::is_err) {
            return;
        }
        // A dead child may be waiting for a tracer that has only now become ours to kill.
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
