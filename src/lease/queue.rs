//! This process's entry in the queue for GPUs.
//!
//! Each launch in the queue (a *waiter*) has a *ticket*, which is its number in the queue. It also
//! renews a *heartbeat*, a timestamp in the lease table. A waiter with an old heartbeat is skipped.
//!
//! Waiters with the same needs form a *group*. A waiter's *predecessor* is the nearest earlier
//! waiter in its group.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::locks::{LockFile, Page};
use super::waiters::{self, Heartbeat, Ticket, now};
use super::wakeup::{Group, Predecessor};
use super::{GpuKey, LeaseTable, Share, locked_by_another_program, open, socket};
use crate::error::{Context, Result};
use crate::probe::{devices, user};
use crate::sys::poll;

/// Other waiters treat this one as suspended if a heartbeat is more than half a second late.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the first waiter of a group checks its GPUs. That waiter must poll, because Linux can
/// wait for one lock but not for any of several. The interval starts short, so that a queue of
/// short jobs keeps the GPUs busy. It then grows to the maximum.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// More than the number of launches that could join the queue at the same moment.
const MAX_TICKET_ATTEMPTS: u32 = 10_000;

const FAILURE: &str = "cannot wait in the queue for a GPU";

/// What a launch is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    /// Every GPU that the launch could use.
    pub gpus: BTreeSet<GpuKey>,
    /// How many of those GPUs the launch needs.
    pub count: usize,
    pub share: Share,
    /// Whether the policy limits the number of GPUs that the launch's user may hold.
    pub has_quota: bool,
}

impl Needs {
    fn group(&self, file: &LockFile) -> io::Result<Group> {
        let depends_on_user = self.has_quota || self.share == Share::Own;
        // Containers can share a network namespace and still have separate control nodes, and so
        // separate queues. The node's identity keeps their groups apart.
        let node = rustix::fs::fstat(file)?;
        Ok(Group::of((self, depends_on_user.then(user::uid), node.st_dev, node.st_ino)))
    }
}

/// A place in the queue. Dropping it leaves the queue.
pub struct QueueEntry {
    /// Declared before `listener`, so that our locks are gone by the time the next waiter wakes.
    file: LockFile,
    listener: Option<UnixListener>,
    ticket: Ticket,
    needs: Needs,
    /// The GPUs that the table shows us waiting for.
    requested: BTreeSet<GpuKey>,
    first_heartbeat: Heartbeat,
    /// The time in the heartbeat that is in the table now.
    heartbeat_time: AtomicU32,
    next_heartbeat: Instant,
    /// The number of heartbeats since we last had a predecessor.
    heartbeats_alone: u32,
    poll_interval: Duration,
    group: Group,
    predecessor: Option<Predecessor>,
}

impl QueueEntry {
    /// Joins the end of the queue.
    pub fn join(needs: Needs) -> Result<Self> {
        Self::join_at(devices::control(), needs)
    }

    fn join_at(node: &Path, needs: Needs) -> Result<Self> {
        let file = open(node)?;
        let heartbeat = take_ticket(&file, needs.count).context(FAILURE)?;
        let heartbeat = heartbeat.ok_or_else(|| locked_by_another_program(node))?;
        let group = needs.group(&file).context(FAILURE)?;
        let mut entry = Self {
            file,
            listener: group.listen(heartbeat.ticket),
            ticket: heartbeat.ticket,
            needs,
            requested: BTreeSet::new(),
            first_heartbeat: heartbeat,
            heartbeat_time: heartbeat.time.into(),
            next_heartbeat: Instant::now() + HEARTBEAT_INTERVAL,
            heartbeats_alone: 0,
            poll_interval: MIN_POLL_INTERVAL,
            group,
            predecessor: None,
        };
        entry.set_requesting(true)?;
        entry.find_predecessor().context(FAILURE)?;
        Ok(entry)
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// Changes what we wait for, and keeps our position. Call [`Self::set_requesting`] afterwards.
    pub fn set_needs(&mut self, needs: Needs) -> Result<()> {
        if needs != self.needs {
            self.group = needs.group(&self.file).context(FAILURE)?;
            self.listener = self.group.listen(self.ticket);
            self.needs = needs;
            self.find_predecessor().context(FAILURE)?;
        }
        Ok(())
    }

    /// Publishes or withdraws our requests. While they are withdrawn, no GPU is reserved for us.
    pub fn set_requesting(&mut self, is_requesting: bool) -> Result<()> {
        let gpus = if is_requesting { self.needs.gpus.clone() } else { BTreeSet::new() };
        if gpus == self.requested {
            return Ok(());
        }
        for &gpu in gpus.difference(&self.requested) {
            self.file.insert(self.ticket.request_for(gpu)).context(FAILURE)?;
        }
        for &gpu in self.requested.difference(&gpus) {
            self.file.remove(self.ticket.request_for(gpu)).context(FAILURE)?;
        }
        self.requested = gpus;
        // The next waiter in our group must make the same change, so wake it.
        self.listener.iter().for_each(socket::close_connections);
        Ok(())
    }

    /// A cheap check before [`Self::read_table`]. False means that we cannot get our GPUs now.
    pub fn may_be_served(&self) -> Result<bool> {
        if self.predecessor.is_some() {
            return Ok(false);
        }
        if self.needs.share != Share::None {
            return Ok(true);
        }
        let mut free = 0;
        for gpu in &self.needs.gpus {
            let holder = self.file.any_in(Page::Sessions.row(gpu.0)).context(FAILURE)?;
            free += usize::from(holder.is_none());
        }
        Ok(free >= self.needs.count)
    }

    /// The table, in which only the waiters before us reserve GPUs.
    pub fn read_table(&self) -> Result<LeaseTable> {
        LeaseTable::read(&self.file, self.ticket).context(FAILURE)
    }

    /// Our position, counted from 1. This reads the heartbeat of every earlier waiter.
    pub fn position(&self) -> Result<usize> {
        Ok(self.waiters_ahead().context(FAILURE)?.len() + 1)
    }

    /// Sleeps until the table should be checked again, or for at most `limit`. This function also
    /// renews the heartbeat, so the caller must call it again promptly.
    pub fn sleep(&mut self, limit: Duration) -> Result<()> {
        let mut timeout = limit.min(self.next_heartbeat.saturating_duration_since(Instant::now()));
        if self.predecessor.is_none() {
            timeout = timeout.min(self.poll_interval);
            self.poll_interval = MAX_POLL_INTERVAL.min(self.poll_interval * 5 / 4);
        }
        let wakeup = self.predecessor.as_ref().and_then(|it| poll::readable(&it.connection));
        let [was_woken] = poll::wait([wakeup], Some(timeout)).context(FAILURE)?;
        if was_woken {
            // The predecessor may have closed the connection only to wake us, so try to reconnect.
            self.predecessor = self.predecessor.take().and_then(|it| self.group.follow(it.ticket));
            if self.predecessor.is_none() {
                self.find_predecessor().context(FAILURE)?;
            }
        }
        if Instant::now() >= self.next_heartbeat {
            self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            self.renew_heartbeat().and_then(|()| self.check_predecessor()).context(FAILURE)?;
        }
        Ok(())
    }

    /// Runs `work` while a thread renews the heartbeat, so that a slow driver does not make this
    /// waiter look suspended.
    pub fn keep_alive_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (running, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // If the thread cannot start, the worst result is that a later waiter is served first.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                // If renewing fails, the next call of `sleep` reports the same error.
                while self.renew_heartbeat().is_ok()
                    && finished.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
                {
                }
            });
            let _running = running;
            work()
        })
    }

    /// Adds the new heartbeat before it removes the old one, so that our row is never empty.
    fn renew_heartbeat(&self) -> io::Result<()> {
        let entry = |time| Heartbeat { time, ..self.first_heartbeat }.entry();
        let (old, new) = (self.heartbeat_time.load(Ordering::Relaxed), now());
        if entry(new) != entry(old) && self.file.insert(entry(new))? {
            self.heartbeat_time.store(new, Ordering::Relaxed);
            self.file.remove(entry(old))?;
        }
        Ok(())
    }

    /// Replaces a predecessor that has been suspended. A suspended process keeps its socket open,
    /// so only its heartbeat shows this.
    fn check_predecessor(&mut self) -> io::Result<()> {
        let should_search = match &self.predecessor {
            Some(predecessor) => {
                self.heartbeats_alone = 0;
                !waiters::is_active(&self.file, predecessor.ticket)?
            }
            // An earlier waiter may have resumed, or may have opened its socket only just now. A
            // search is costly, and its only benefit is that we can stop polling. So the time
            // between searches doubles.
            None => {
                self.heartbeats_alone += 1;
                self.heartbeats_alone.is_power_of_two()
            }
        };
        if should_search { self.find_predecessor() } else { Ok(()) }
    }

    fn find_predecessor(&mut self) -> io::Result<()> {
        let mut nearest_first = self.waiters_ahead()?.into_iter().rev();
        self.predecessor = nearest_first.find_map(|waiter| self.group.follow(waiter.ticket));
        Ok(())
    }

    fn waiters_ahead(&self) -> io::Result<Vec<Heartbeat>> {
        waiters::active_before(&self.file, self.ticket, now()).collect()
    }
}

/// Writes a first heartbeat in a new row. `None` if every row that was tried is locked.
fn take_ticket(file: &LockFile, gpu_count: usize) -> io::Result<Option<Heartbeat>> {
    let gpu_count = gpu_count.try_into().unwrap_or(u8::MAX);
    let Ticket(next) = waiters::next_ticket(file)?;
    for ticket in (next..Ticket::LAST.0.min(next + MAX_TICKET_ATTEMPTS)).map(Ticket) {
        let heartbeat = Heartbeat { ticket, time: now(), gpu_count };
        if file.insert_first(heartbeat.entry())? {
            return Ok(Some(heartbeat));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    fn join(node: &NamedTempFile, gpu: u32) -> QueueEntry {
        let gpus = BTreeSet::from([GpuKey(gpu)]);
        let needs = Needs { gpus, count: 1, share: Share::None, has_quota: false };
        QueueEntry::join_at(node.path(), needs).unwrap()
    }

    fn predecessor(entry: &QueueEntry) -> Option<Ticket> {
        entry.predecessor.as_ref().map(|it| it.ticket)
    }

    /// Sleeps until the connection to the predecessor ends, with no heartbeat in between.
    fn wake(entry: &mut QueueEntry) {
        let patience = Duration::from_secs(60);
        entry.next_heartbeat = Instant::now() + patience;
        entry.sleep(patience).unwrap();
        assert!(Instant::now() < entry.next_heartbeat - HEARTBEAT_INTERVAL, "nothing woke it");
    }

    #[test]
    fn only_the_first_waiter_of_each_group_checks_the_gpus() {
        let node = NamedTempFile::new().unwrap();
        let queue = [1, 2, 1, 1, 2].map(|gpu| join(&node, gpu));
        let checks = queue.each_ref().map(|entry| entry.may_be_served().unwrap());
        assert_eq!(checks, [true, true, false, false, false]);
        let predecessors = queue.each_ref().map(|entry| predecessor(entry).map(|it| it.0));
        assert_eq!(predecessors, [None, None, Some(0), Some(2), Some(1)]);
        assert_eq!(queue.each_ref().map(|entry| entry.position().unwrap()), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn a_waiter_that_leaves_wakes_the_next_one() {
        let node = NamedTempFile::new().unwrap();
        let [first, second, mut third] = [1; 3].map(|gpu| join(&node, gpu));
        drop(second);
        wake(&mut third);
        assert_eq!(predecessor(&third), Some(first.ticket));
        drop(first);
        wake(&mut third);
        assert!(third.may_be_served().unwrap());
    }

    #[test]
    fn withdrawing_the_requests_frees_the_gpu_and_wakes_the_next_waiter() {
        let node = NamedTempFile::new().unwrap();
        let [mut first, mut second] = [1; 2].map(|gpu| join(&node, gpu));
        assert_eq!(second.read_table().unwrap().reserved(), &first.needs.gpus);
        first.set_requesting(false).unwrap();
        assert!(second.read_table().unwrap().reserved().is_empty());
        wake(&mut second);
        assert_eq!(predecessor(&second), Some(first.ticket));
    }

    #[test]
    fn a_suspended_predecessor_is_passed_and_followed_again_once_it_resumes() {
        let node = NamedTempFile::new().unwrap();
        let [first, mut second] = [1; 2].map(|gpu| join(&node, gpu));
        let old = Heartbeat { time: now().wrapping_sub(100), ..first.first_heartbeat };
        first.file.insert(old.entry()).unwrap();
        first.file.remove(first.first_heartbeat.entry()).unwrap();
        first.heartbeat_time.store(old.time, Ordering::Relaxed);
        second.check_predecessor().unwrap();
        assert!(second.may_be_served().unwrap());

        first.keep_alive_during(|| ());
        second.check_predecessor().unwrap();
        assert_eq!(predecessor(&second), Some(first.ticket));
    }
}
