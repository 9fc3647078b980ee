//! Reads the queue from the lease table: who is waiting, and which GPUs are reserved for them.

use std::collections::BTreeSet;
use std::io;

use rustix::time::{ClockId, clock_gettime};

use super::GpuKey;
use super::locks::{Entry, LockFile, Page, ROWS};

/// A position in the queue. A lower ticket is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u32);

impl Ticket {
    /// Later than every waiter: the position of a launch that has not joined the queue.
    pub const LAST: Self = Self(ROWS);

    /// The entry which says that the waiter with this ticket could use the GPU.
    pub fn request_for(self, gpu: GpuKey) -> Entry {
        Entry { page: Page::Requests, row: gpu.0, column: self.0 }
    }
}

/// Shows that a waiter is still running, and says how many GPUs it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub ticket: Ticket,
    /// The value of [`now`] when the heartbeat was written. The table keeps only the low 24 bits.
    pub time: u32,
    pub gpu_count: u8,
}

impl Heartbeat {
    /// After 1.5 s without a heartbeat, a waiter counts as suspended. All releases use this value.
    const TIMEOUT: u32 = 15;

    pub fn entry(self) -> Entry {
        let column = self.time << 8 | u32::from(self.gpu_count);
        Entry { page: Page::Heartbeats, row: self.ticket.0, column }
    }

    fn from_entry(Entry { row, column, .. }: Entry) -> Self {
        Self { ticket: Ticket(row), time: column >> 8, gpu_count: column as u8 }
    }

    /// The age is a signed 24-bit number: the clock wraps, and a heartbeat may be newer than `now`.
    fn is_recent(self, now: u32) -> bool {
        ((now.wrapping_sub(self.time) << 8) as i32 >> 8).unsigned_abs() <= Self::TIMEOUT
    }
}

/// The machine's monotonic clock, in tenths of a second.
pub fn now() -> u32 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 10 + time.tv_nsec / 100_000_000) as u32
}

/// A ticket after every existing one, including those of suspended waiters.
pub fn next_ticket(file: &LockFile) -> io::Result<Ticket> {
    let heartbeats = file.all_in(Page::Heartbeats.rows(0..ROWS))?;
    Ok(Ticket(heartbeats.last().map_or(0, |entry| entry.row + 1)))
}

/// Whether that waiter is in the queue and is not suspended.
pub fn is_active(file: &LockFile, ticket: Ticket) -> io::Result<bool> {
    let entry = file.any_in(Page::Heartbeats.row(ticket.0))?;
    Ok(entry.is_some_and(|entry| Heartbeat::from_entry(entry).is_recent(now())))
}

/// The waiters before `ticket` that are not suspended, in order. Each is read only on demand.
pub fn active_before(
    file: &LockFile,
    ticket: Ticket,
    now: u32,
) -> impl Iterator<Item = io::Result<Heartbeat>> {
    let entries = file.first_of_each_row(Page::Heartbeats.rows(0..ticket.0));
    let heartbeats = entries.map(|entry| entry.map(Heartbeat::from_entry));
    heartbeats.filter(move |heartbeat| !heartbeat.as_ref().is_ok_and(|it| !it.is_recent(now)))
}

/// The GPUs that must be left to the waiters before `ticket`.
///
/// - A held GPU is reserved if any of those waiters could use it. Otherwise new launches could
///   keep sharing that GPU, and it would never become free.
/// - The first waiter reserves every free GPU that it could use, even if it needs more to start.
/// - A later waiter reserves free GPUs only if there are enough for it to start now.
///
/// Reading stops once every requested GPU is reserved, which is usually after the first waiter.
pub fn reserved_gpus(
    file: &LockFile,
    ticket: Ticket,
    now: u32,
    is_held: impl Fn(GpuKey) -> bool,
) -> io::Result<BTreeSet<GpuKey>> {
    let (mut reserved, mut undecided) = (BTreeSet::new(), BTreeSet::new());
    for request in file.first_of_each_row(Page::Requests.rows(0..ROWS)) {
        let request = request?;
        if request.column < ticket.0 {
            undecided.insert(GpuKey(request.row));
        }
    }
    let mut waiters = active_before(file, ticket, now);
    let mut is_first = true;
    while !undecided.is_empty()
        && let Some(waiter) = waiters.next().transpose()?
    {
        let (mut held, mut free) = (Vec::new(), Vec::new());
        for &gpu in &undecided {
            if file.any_in(waiter.ticket.request_for(gpu).byte())?.is_some() {
                if is_held(gpu) { &mut held } else { &mut free }.push(gpu);
            }
        }
        // A waiter that has withdrawn its requests does not count as the first.
        if held.is_empty() && free.is_empty() {
            continue;
        }
        reserved.extend(held);
        if std::mem::take(&mut is_first) || free.len() >= waiter.gpu_count.into() {
            reserved.extend(free);
        }
        undecided.retain(|gpu| !reserved.contains(gpu));
    }
    Ok(reserved)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A waiter's heartbeat age in tenths of a second, how many GPUs it needs, and which it could
    /// use.
    type Waiter = (u32, u8, &'static [u32]);

    /// GPU 0 is held, and the others are free.
    fn reserved(waiters: &[Waiter], reader: Ticket, now: u32) -> Vec<u32> {
        let node = tempfile::NamedTempFile::new().unwrap();
        let join = |(ticket, &(age, gpu_count, gpus)): (Ticket, &Waiter)| {
            let file = LockFile::open(node.path()).unwrap();
            let heartbeat = Heartbeat { ticket, time: now.wrapping_sub(age), gpu_count };
            let requests = gpus.iter().map(|&gpu| ticket.request_for(GpuKey(gpu)));
            assert!(requests.chain([heartbeat.entry()]).all(|it| file.insert(it).unwrap()));
            file
        };
        let _waiters: Vec<_> = (0..).map(Ticket).zip(waiters).map(join).collect();
        let file = LockFile::open(node.path()).unwrap();
        let reserved = reserved_gpus(&file, reader, now, |gpu| gpu.0 == 0).unwrap();
        reserved.into_iter().map(|gpu| gpu.0).collect()
    }

    #[test]
    fn gpus_are_reserved_by_the_rules_of_the_queue() {
        let cases: [(&str, &[Waiter], &[u32]); 8] = [
            ("the first waiter collects GPUs", &[(0, 2, &[0, 1])], &[0, 1]),
            ("1.5 s is still recent", &[(15, 1, &[0])], &[0]),
            ("a suspended waiter reserves nothing", &[(16, 2, &[0, 1])], &[]),
            ("a later waiter does not collect", &[(0, 1, &[0]), (0, 2, &[0, 1])], &[0]),
            ("a later waiter that can start", &[(0, 1, &[0]), (0, 1, &[0, 1])], &[0, 1]),
            ("a later waiter stops sharing", &[(0, 2, &[1]), (0, 2, &[0, 2])], &[0, 1]),
            ("a suspended waiter is not first", &[(99, 1, &[0]), (5, 2, &[0, 1])], &[0, 1]),
            ("one with no requests is not first", &[(0, 1, &[]), (0, 2, &[0, 1])], &[0, 1]),
        ];
        for (rule, waiters, expected) in cases {
            for now in [3, 1000, (1 << 24) + 3] {
                assert_eq!(reserved(waiters, Ticket::LAST, now), expected, "{rule}");
            }
        }
    }

    #[test]
    fn a_waiter_yields_only_to_earlier_ones() {
        let waiters: [Waiter; 3] = [(0, 1, &[1]), (0, 1, &[2]), (0, 1, &[0, 3])];
        assert_eq!(reserved(&waiters, Ticket(0), 50), [0; 0]);
        assert_eq!(reserved(&waiters, Ticket(2), 50), [1, 2]);
    }
}
