//! Stores the lease table in the Linux kernel, as byte-range locks on the driver's control node,
//! `/dev/nvidiactl`.
//!
//! Every GPU user can open that node, and the kernel removes a lock when its owner's last
//! descriptor is closed. So the table needs no set-up and is never out of date. The locks are
//! open-file-description locks, because ordinary POSIX locks would be dropped whenever NVML closed
//! the same node.
//!
//! An entry of the table is a read lock on one byte. That byte's offset encodes the whole entry: 2
//! bits for the page, 29 for the row and 32 for the column. Other releases of cudabox share the
//! table, so the layout must not change.
//!
//! Every lock operation takes time in proportion to the number of locks on the node. Callers
//! should therefore search only the part of the table that they need.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int};

/// The number of rows in a page.
pub const ROWS: u32 = 1 << 29;

/// One of the four parts of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Page {
    /// The row is a GPU. The column is a session that holds it.
    Sessions,
    /// The row is a GPU. The column is a user who holds it.
    Users,
    /// The row is a GPU. The column is the ticket (the number in the queue) of a waiting launch
    /// that could use the GPU.
    Requests,
    /// The row is a ticket. The column is that waiter's latest heartbeat, which shows that the
    /// waiter is still running.
    Heartbeats,
}

impl Page {
    const ALL: [Self; 4] = [Self::Sessions, Self::Users, Self::Requests, Self::Heartbeats];

    /// The offsets of these rows.
    pub fn rows(self, rows: Range<u32>) -> Range<u64> {
        let start = |row| ((self as u64) << 61) + (u64::from(row) << 32);
        start(rows.start)..start(rows.end)
    }

    /// The offsets of one row.
    pub fn row(self, row: u32) -> Range<u64> {
        self.rows(row % ROWS..row % ROWS + 1)
    }
}

/// One entry of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub page: Page,
    pub row: u32,
    pub column: u32,
}

impl Entry {
    fn at(offset: u64) -> Self {
        let page = Page::ALL[(offset >> 61) as usize % Page::ALL.len()];
        Self { page, row: (offset >> 32) as u32 % ROWS, column: offset as u32 }
    }

    /// The one offset that this entry locks.
    pub fn byte(self) -> Range<u64> {
        let offset = self.page.row(self.row).start + u64::from(self.column);
        offset..offset + 1
    }
}

/// The open control node. Entries made through it last until every copy of its descriptor is
/// closed.
///
/// A search never finds the entries that were made through the same `LockFile`.
pub struct LockFile(File);

impl LockFile {
    pub fn open(node: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(node).map(Self)
    }

    /// Every entry in the range, sorted. This takes two system calls for each entry.
    pub fn all_in(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        // The kernel reports any one lock in a range, so search again on both sides of that lock.
        let mut unsearched = vec![range];
        while let Some(range) = unsearched.pop() {
            if let Some(lock) = self.find_lock(&range)? {
                entries.push(Entry::at(lock.start));
                unsearched.extend([range.start..lock.start, lock.end..range.end]);
            }
        }
        entries.sort();
        Ok(entries)
    }

    /// Any one entry in the range. This takes one system call.
    pub fn any_in(&self, range: Range<u64>) -> io::Result<Option<Entry>> {
        Ok(self.find_lock(&range)?.map(|lock| Entry::at(lock.start)))
    }

    /// The first entry of each row that has one, in order. Rows are read only on demand.
    pub fn first_of_each_row(
        &self,
        mut range: Range<u64>,
    ) -> impl Iterator<Item = io::Result<Entry>> {
        let mut next = move || {
            // The kernel may report any lock, so search before each one until none is earlier.
            let mut first: Option<Range<u64>> = None;
            while let Some(lock) =
                self.find_lock(&(range.start..first.as_ref().map_or(range.end, |it| it.start)))?
            {
                first = Some(lock);
            }
            Ok(first.map(|lock| {
                let entry = Entry::at(lock.start);
                range.start = lock.end.max(entry.page.row(entry.row).end);
                entry
            }))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// Adds an entry. Returns false if another process is in [`Self::insert_first`] on that row.
    pub fn insert(&self, entry: Entry) -> io::Result<bool> {
        self.set_lock(F_RDLCK, entry.byte())
    }

    /// Adds an entry only if its row is empty. Returns whether it was added.
    pub fn insert_first(&self, entry: Entry) -> io::Result<bool> {
        let (row, byte) = (entry.page.row(entry.row), entry.byte());
        // A write lock on the whole row succeeds only if the row is empty. One byte then becomes a
        // read lock, and the rest of the row is unlocked.
        Ok(self.set_lock(F_WRLCK, row.clone())?
            && self.insert(entry)?
            && self.set_lock(F_UNLCK, row.start..byte.start)?
            && self.set_lock(F_UNLCK, byte.end..row.end)?)
    }

    pub fn remove(&self, entry: Entry) -> io::Result<()> {
        self.set_lock(F_UNLCK, entry.byte()).map(drop)
    }

    /// Any one lock of another owner. Only the part of the lock that is inside `range` is returned.
    fn find_lock(&self, range: &Range<u64>) -> io::Result<Option<Range<u64>>> {
        let Some(lock) = self.fcntl(F_OFD_GETLK, F_WRLCK, range)? else {
            return Ok(None);
        };
        let start = lock.l_start as u64;
        let end = if lock.l_len == 0 { range.end } else { start + lock.l_len as u64 };
        let is_locked = c_int::from(lock.l_type) != F_UNLCK;
        Ok(is_locked.then(|| start.max(range.start)..end.min(range.end)))
    }

    /// Returns false if another owner's lock conflicts. Never waits.
    fn set_lock(&self, kind: c_int, range: Range<u64>) -> io::Result<bool> {
        match self.fcntl(F_OFD_SETLK, kind, &range) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Skips an empty range, because to the kernel a length of zero means "to the end".
    fn fcntl(
        &self,
        command: c_int,
        kind: c_int,
        range: &Range<u64>,
    ) -> io::Result<Option<libc::flock>> {
        if range.is_empty() {
            return Ok(None);
        }
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as _,
            l_len: i64::try_from(range.end - range.start).unwrap_or(0),
            l_pid: 0,
        };
        // SAFETY: both lock commands take a pointer to one `flock`, and `lock` outlives the call.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(Some(lock)),
        }
    }
}

impl AsFd for LockFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(row: u32, column: u32) -> Entry {
        Entry { page: Page::Sessions, row, column }
    }

    #[test]
    fn a_row_can_be_taken_alone_only_while_it_is_empty() {
        let node = tempfile::NamedTempFile::new().unwrap();
        let [first, second, reader] = [(); 3].map(|()| LockFile::open(node.path()).unwrap());
        assert!(first.insert_first(session(7, 0)).unwrap());
        assert!(!second.insert_first(session(7, u32::MAX)).unwrap());
        assert!(second.insert(session(7, u32::MAX)).unwrap());
        let found = reader.all_in(Page::Sessions.rows(0..ROWS)).unwrap();
        assert_eq!(found, [session(7, 0), session(7, u32::MAX)]);
        drop(first);
        assert!(!reader.insert_first(session(7, 1)).unwrap());
        drop(second);
        assert!(reader.insert_first(session(7, 1)).unwrap());
    }

    #[test]
    fn rows_are_listed_in_order_whatever_order_they_were_locked_in() {
        let node = tempfile::NamedTempFile::new().unwrap();
        let _owners = [(9, 4), (2, 8), (5, 0), (2, 3), (12, 1)].map(|(row, column)| {
            let owner = LockFile::open(node.path()).unwrap();
            assert!(owner.insert(session(row, column)).unwrap());
            owner
        });
        let reader = LockFile::open(node.path()).unwrap();
        let rows = reader.first_of_each_row(Page::Sessions.rows(0..12)).map(Result::unwrap);
        assert_eq!(Vec::from_iter(rows), [session(2, 3), session(5, 0), session(9, 4)]);
    }

    #[test]
    fn a_search_ends_when_another_program_locks_the_whole_node() {
        let node = tempfile::NamedTempFile::new().unwrap();
        let [other, reader] = [(); 2].map(|()| LockFile::open(node.path()).unwrap());
        assert!(other.set_lock(F_WRLCK, 0..1 << 63).unwrap());
        assert_eq!(reader.all_in(Page::Users.rows(0..ROWS)).unwrap().len(), 1);
        assert_eq!(reader.first_of_each_row(Page::Heartbeats.rows(0..ROWS)).count(), 1);
    }

    #[test]
    fn the_layout_is_the_one_that_other_releases_use() {
        let entry = Entry { page: Page::Heartbeats, row: ROWS - 1, column: 5 };
        assert_eq!(entry.byte().start, 0x7fff_ffff_0000_0005);
        let entry = Entry { page: Page::Users, row: 3, column: 4 };
        assert_eq!(Entry::at(0x2000_0003_0000_0004), entry);
    }
}
