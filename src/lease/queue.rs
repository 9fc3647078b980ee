//! A place in the queue, which counts only while its process keeps giving signs of life.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::marks::{Mark, Marks, Page};
use super::table::{Pulse, Ticket};
use super::{GpuKey, now, open, read};
use crate::error::{Context, Result};

const BEAT: Duration = Duration::from_millis(250);

pub struct QueueEntry {
    pub ticket: Ticket,
    marks: Arc<Marks>,
    wishes: BTreeSet<GpuKey>,
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

impl QueueEntry {
    /// Joins the end of the queue, for `count` of these GPUs.
    pub fn join(gpus: BTreeSet<GpuKey>, count: usize) -> Result<Self> {
        let marks = Arc::new(open()?);
        let count = count.try_into().unwrap_or(u8::MAX);
        let pulse = move |Ticket(row)| Mark {
            page: Page::Pulses,
            row,
            column: Pulse { time: now(), count }.column(),
        };
        let mut last = pulse(read(&marks)?.next_ticket());
        while !marks.claim(last).context(FAILURE)? {
            last = pulse(Ticket(last.row + 1));
        }
        let ticket = Ticket(last.row);

        // On a thread, so that a slow driver does not look like a suspension.
        let (stop, stopped) = mpsc::channel();
        let own = Arc::clone(&marks);
        let heart = thread::spawn(move || {
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                let next = pulse(ticket);
                if next != last && own.set(next).is_ok_and(|is_set| is_set) {
                    let _ = own.clear(std::mem::replace(&mut last, next));
                }
            }
        });
        let mut place = Self { ticket, marks, wishes: BTreeSet::new(), heart: Some((stop, heart)) };
        place.wish_for(gpus)?;
        Ok(place)
    }

    pub fn wish_for(&mut self, gpus: BTreeSet<GpuKey>) -> Result<()> {
        let mark = |&GpuKey(row): &GpuKey| Mark { page: Page::Wishes, row, column: self.ticket.0 };
        let change = || -> io::Result<()> {
            gpus.difference(&self.wishes).try_for_each(|it| self.marks.set(mark(it)).map(drop))?;
            self.wishes.difference(&gpus).try_for_each(|it| self.marks.clear(mark(it)))
        };
        change().context(FAILURE)?;
        self.wishes = gpus;
        Ok(())
    }
}

const FAILURE: &str = "cannot join the queue for a GPU";

impl Drop for QueueEntry {
    fn drop(&mut self) {
        if let Some((stop, heart)) = self.heart.take() {
            drop(stop);
            let _ = heart.join();
        }
    }
}
