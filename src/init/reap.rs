//! Collects the exit statuses of a session's processes, and kills those that are left.
//!
//! The calling process must be a subreaper, so that it adopts orphans. It kills only its direct
//! children. Their children then become its direct children, and are killed in turn. A child's ID
//! cannot be reused before the caller has reaped it, so no signal can reach a process outside the
//! session.

use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, wait, waitpid,
};

use crate::probe::process::{Stat, children};
use crate::sys::job_control::group_id;

/// Reaps every child that has died, and yields the changes in the state of `command`.
pub fn changes_of(command: Pid) -> impl Iterator<Item = WaitStatus> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok().flatten())
        .filter(move |&(pid, _)| pid == command)
        .map(|(_, status)| status)
}

/// Whether some children are left, but all have exited and only the kernel's teardown remains.
pub fn is_only_teardown_left() -> bool {
    let remaining = living_children(|_| false);
    // The signal ends any thread that has outlived the main thread.
    let has_exited = |&child: &Pid| {
        Stat::of(child).is_some_and(|stat| stat.is_zombie)
            && kill_process(child, Signal::KILL).is_ok()
            && children(child).is_empty()
    };
    !remaining.is_empty() && remaining.iter().all(has_exited)
}

/// Returns once every descendant is dead, and so has released its GPU. If `is_spared` returns true
/// for a child, that child and its descendants are not killed.
pub fn kill_descendants(is_spared: impl Fn(Pid) -> bool) {
    loop {
        let killed = living_children(&is_spared).into_iter().filter(|&child| kill(child)).count();
        // Only the children that could be signalled count: without a box, sudo can start a child
        // that we have no permission to kill.
        if killed == 0 && living_children(&is_spared).into_iter().all(|child| !kill(child)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Kills the child. Also kills the child's process group (unless we are in that group), to reach
/// processes that keep forking. Returns whether the child could be signalled.
fn kill(child: Pid) -> bool {
    let is_own_group = |stat: &Stat| stat.group == group_id();
    if let Some(group) = Stat::of(child).filter(|stat| !is_own_group(stat)).and_then(|it| it.group)
    {
        let _ = kill_process_group(group, Signal::KILL);
    }
    kill_process(child, Signal::KILL).is_ok()
}

/// Reaps the children that are dead, and returns the others.
fn living_children(is_spared: impl Fn(Pid) -> bool) -> Vec<Pid> {
    loop {
        let (mut living, mut has_reaped) = (Vec::new(), false);
        for child in children(getpid()).into_iter().filter(|&child| !is_spared(child)) {
            if !matches!(waitpid(Some(child), WaitOptions::NOHANG), Ok(None)) {
                has_reaped = true;
            // A debugger outside the session can keep a dead process from being reaped.
            } else if !Stat::of(child).is_some_and(|stat| stat.is_zombie && stat.threads == 1) {
                living.push(child);
            }
        }
        // If a child died after the list was read, we have adopted its children, and the list lacks
        // them. So an empty result is final only if nothing was reaped.
        if !has_reaped || !living.is_empty() {
            return living;
        }
    }
}
