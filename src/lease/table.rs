//! A snapshot of the lease table: who holds each GPU, and which GPUs are reserved for waiters (the
//! launches in the queue).

use std::collections::BTreeSet;
use std::io;

use super::locks::{Entry, LockFile, Page, ROWS};
use super::waiters::{self, Ticket};
use super::{GpuKey, SessionId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaseTable {
    /// The entries of [`Page::Sessions`] and [`Page::Users`], sorted.
    entries: Vec<Entry>,
    reserved: BTreeSet<GpuKey>,
}

impl LeaseTable {
    /// Reads the table. Only the waiters ahead of `position` in the queue can reserve GPUs.
    pub(super) fn read(file: &LockFile, position: Ticket) -> io::Result<Self> {
        let mut table = Self::read_holders(file)?;
        let is_held = |gpu| table.is_held(gpu);
        table.reserved = waiters::reserved_gpus(file, position, waiters::now(), is_held)?;
        Ok(table)
    }

    /// Reads only who holds each GPU, and ignores the queue.
    pub(super) fn read_holders(file: &LockFile) -> io::Result<Self> {
        // The two pages are adjacent, so one range covers both.
        let (sessions, users) = (Page::Sessions.rows(0..ROWS), Page::Users.rows(0..ROWS));
        let entries = file.all_in(sessions.start..users.end)?;
        Ok(Self { entries, reserved: BTreeSet::new() })
    }

    /// Whether no GPU is held.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_held(&self, gpu: GpuKey) -> bool {
        self.columns(Page::Sessions, gpu).next().is_some()
    }

    /// Whether a session is halfway through taking this GPU: its user is not recorded yet.
    pub fn is_being_taken(&self, gpu: GpuKey) -> bool {
        self.is_held(gpu) && self.users(gpu).is_empty()
    }

    pub fn holders(&self, gpu: GpuKey) -> Vec<SessionId> {
        self.columns(Page::Sessions, gpu).map(SessionId).collect()
    }

    pub fn users(&self, gpu: GpuKey) -> Vec<u32> {
        self.columns(Page::Users, gpu).collect()
    }

    pub fn held_by_session(&self, session: SessionId) -> BTreeSet<GpuKey> {
        self.gpus_of(Page::Sessions, session.0)
    }

    pub fn held_by_user(&self, uid: u32) -> BTreeSet<GpuKey> {
        self.gpus_of(Page::Users, uid)
    }

    /// The GPUs that the table's reader must neither take nor share, because earlier waiters need
    /// them.
    pub fn reserved(&self) -> &BTreeSet<GpuKey> {
        &self.reserved
    }

    /// A row is a GPU. Its columns are the session IDs or the user IDs that hold it.
    fn columns(&self, page: Page, GpuKey(row): GpuKey) -> impl Iterator<Item = u32> {
        let start = self.entries.partition_point(|it| (it.page, it.row) < (page, row));
        let entries = self.entries[start..].iter();
        entries.take_while(move |it| (it.page, it.row) == (page, row)).map(|it| it.column)
    }

    /// The GPUs that this session ID or user ID holds.
    fn gpus_of(&self, page: Page, column: u32) -> BTreeSet<GpuKey> {
        let entries = self.entries.iter().filter(|it| (it.page, it.column) == (page, column));
        entries.map(|it| GpuKey(it.row)).collect()
    }
}
