//! What the marks say at one moment: who holds each GPU, and who waits for it.

use std::collections::BTreeSet;

use super::marks::{Mark, Page};
use super::{GpuKey, SessionId};

/// A place in the queue. Lower is earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u32);

/// A waiter's sign of life: when it was given, and how many GPUs the waiter needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pulse {
    /// Tenths of a second on the machine's monotonic clock.
    pub time: u32,
    pub count: u8,
}

impl Pulse {
    /// A waiter that has been silent for longer has been suspended.
    const LIFE: u32 = 15;

    pub fn column(self) -> u32 {
        self.time << 8 | u32::from(self.count)
    }

    fn read(column: u32) -> Self {
        Self { time: column >> 8, count: column as u8 }
    }

    /// The clock wraps, and a pulse may be a little newer than the reading of it.
    fn is_fresh(self, now: u32) -> bool {
        ((now.wrapping_sub(self.time) << 8) as i32 >> 8).unsigned_abs() <= Self::LIFE
    }
}

#[derive(Clone, Debug, Default)]
pub struct LeaseTable {
    /// In order.
    pub(super) marks: Vec<Mark>,
    pub(super) now: u32,
}

impl LeaseTable {
    fn page(&self, page: Page) -> impl Iterator<Item = &Mark> {
        self.marks.iter().filter(move |mark| mark.page == page)
    }

    fn columns(&self, page: Page, GpuKey(row): GpuKey) -> impl Iterator<Item = u32> {
        let start = self.marks.partition_point(|mark| (mark.page, mark.row) < (page, row));
        let marks = self.marks[start..].iter();
        marks.take_while(move |mark| (mark.page, mark.row) == (page, row)).map(|mark| mark.column)
    }

    fn rows(&self, page: Page, column: u32) -> BTreeSet<GpuKey> {
        self.page(page).filter(|mark| mark.column == column).map(|mark| GpuKey(mark.row)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn holders(&self, gpu: GpuKey) -> Vec<SessionId> {
        self.columns(Page::Sessions, gpu).map(SessionId).collect()
    }

    pub fn users(&self, gpu: GpuKey) -> Vec<u32> {
        self.columns(Page::Users, gpu).collect()
    }

    pub fn held_by_session(&self, session: SessionId) -> BTreeSet<GpuKey> {
        self.rows(Page::Sessions, session.0)
    }

    pub fn held_by_user(&self, uid: u32) -> BTreeSet<GpuKey> {
        self.rows(Page::Users, uid)
    }

    /// One past every ticket, suspended waiters' too.
    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket(self.page(Page::Pulses).last().map_or(0, |mark| mark.row + 1))
    }

    /// The live waiters before a ticket, or all of them, each with the number of GPUs it needs.
    pub fn ahead_of(&self, ticket: Option<Ticket>) -> Vec<(Ticket, usize)> {
        let pulses = self.page(Page::Pulses).map(|it| (Ticket(it.row), Pulse::read(it.column)));
        let mut ahead: Vec<_> = pulses
            .filter(|&(other, pulse)| {
                pulse.is_fresh(self.now) && ticket.is_none_or(|it| other < it)
            })
            .map(|(other, pulse)| (other, pulse.count.into()))
            .collect();
        ahead.dedup_by_key(|(other, _)| *other);
        ahead
    }

    /// The unheld GPUs that must be left to earlier waiters. The first waiter collects them until
    /// it has enough; a later one keeps them only if it can be served now.
    pub fn reserved_from(&self, ticket: Option<Ticket>) -> BTreeSet<GpuKey> {
        let mut reserved = BTreeSet::new();
        let waiters = self.ahead_of(ticket).into_iter();
        let wishes = waiters.map(|(Ticket(it), count)| (self.rows(Page::Wishes, it), count));
        for (place, (mut gpus, count)) in wishes.filter(|(gpus, _)| !gpus.is_empty()).enumerate() {
            gpus.retain(|&gpu| self.holders(gpu).is_empty() && !reserved.contains(&gpu));
            if place == 0 || gpus.len() >= count {
                reserved.extend(gpus);
            }
        }
        reserved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each waiter is its age in tenths of a second, its count, and the GPUs that it could use.
    fn reserved(held: &[u32], waiters: &[(u32, u8, &[u32])], now: u32) -> Vec<u32> {
        let mark = |page, row, column| Mark { page, row, column };
        let mut marks: Vec<_> = held.iter().map(|&gpu| mark(Page::Sessions, gpu, 1)).collect();
        for (ticket, &(age, count, gpus)) in (0..).zip(waiters) {
            let pulse = Pulse { time: now.wrapping_sub(age), count };
            marks.push(mark(Page::Pulses, ticket, pulse.column()));
            marks.extend(gpus.iter().map(|&gpu| mark(Page::Wishes, gpu, ticket)));
        }
        marks.sort();
        LeaseTable { marks, now }.reserved_from(None).into_iter().map(|key| key.0).collect()
    }

    #[test]
    fn only_the_first_live_waiter_keeps_a_gpu_idle() {
        for now in [3, 1000, (1 << 24) + 3] {
            assert_eq!(reserved(&[0], &[(0, 2, &[0, 1])], now), [1]);
            assert_eq!(reserved(&[0], &[(99, 2, &[0, 1])], now), [0; 0]);
            assert_eq!(reserved(&[0], &[(0, 1, &[0]), (0, 2, &[0, 1])], now), [0; 0]);
            assert_eq!(reserved(&[0], &[(99, 1, &[0]), (5, 2, &[0, 1])], now), [1]);
            assert_eq!(reserved(&[0], &[(0, 1, &[0]), (0, 1, &[0, 1])], now), [1]);
        }
    }
}
