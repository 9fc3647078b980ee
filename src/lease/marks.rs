//! The table of leases, kept by the kernel as byte-range locks on the driver's control node.
//!
//! Every user of a GPU can open that node, and a lock vanishes with the last descriptor of its
//! holder. So there is nothing to set up, and nothing to go stale. The locks are of the kind that
//! belongs to an open file: the usual kind would drop whenever NVML closed the same node.
//!
//! A mark is a read lock on one byte, whose offset is the whole of its meaning. Other releases
//! of cudabox share this table, so the layout must stay as it is.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, F_RDLCK, F_UNLCK, F_WRLCK, c_int};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Page {
    /// The row is a GPU, and the column a session that holds it.
    Sessions,
    /// The row is a GPU, and the column a user who holds it.
    Users,
    /// The row is a GPU, and the column a ticket that could use it.
    Wishes,
    /// The row is a ticket, and the column its latest sign of life.
    Pulses,
}

const PAGES: [Page; 4] = [Page::Sessions, Page::Users, Page::Wishes, Page::Pulses];
pub const ROWS: u32 = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub page: Page,
    pub row: u32,
    pub column: u32,
}

impl Mark {
    fn at(offset: u64) -> Self {
        let page = PAGES[(offset >> 61) as usize % PAGES.len()];
        Self { page, row: (offset >> 32) as u32 % ROWS, column: offset as u32 }
    }

    fn byte(self) -> Range<u64> {
        let offset = self.whole_row().start + u64::from(self.column);
        offset..offset + 1
    }

    fn whole_row(self) -> Range<u64> {
        let start = (self.page as u64) << 61 | u64::from(self.row % ROWS) << 32;
        start..start + (1 << 32)
    }
}

/// One party's hand in the table. Its marks last until every copy of its descriptor is closed.
pub struct Marks(File);

impl Marks {
    pub fn open(node: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(node).map(Self)
    }

    /// Everyone else's marks, in order.
    pub fn others(&self) -> io::Result<Vec<Mark>> {
        let mut marks = Vec::new();
        // The kernel names one lock in a range at a time, so the search goes on either side of it.
        let mut unsearched = vec![Range { start: 0, end: 1 << 63 }];
        while let Some(range) = unsearched.pop() {
            let mut lock = describe(F_WRLCK, &range);
            fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock))?;
            if c_int::from(lock.l_type) != F_UNLCK {
                let start = lock.l_start as u64;
                let end = if lock.l_len == 0 { range.end } else { start + lock.l_len as u64 };
                marks.push(Mark::at(start));
                unsearched.extend([range.start..start, end..range.end]);
                unsearched.retain(|range| !range.is_empty());
            }
        }
        marks.sort();
        Ok(marks)
    }

    /// False if someone is in the middle of claiming that row.
    pub fn set(&self, mark: Mark) -> io::Result<bool> {
        self.lock(F_RDLCK, mark.byte())
    }

    /// Sets a mark only if it will be the first in its row.
    pub fn claim(&self, mark: Mark) -> io::Result<bool> {
        let (row, byte) = (mark.whole_row(), mark.byte());
        Ok(self.lock(F_WRLCK, row.clone())?
            && self.set(mark)?
            && self.lock(F_UNLCK, row.start..byte.start)?
            && self.lock(F_UNLCK, byte.end..row.end)?)
    }

    pub fn clear(&self, mark: Mark) -> io::Result<()> {
        self.lock(F_UNLCK, mark.byte()).map(drop)
    }

    fn lock(&self, kind: c_int, range: Range<u64>) -> io::Result<bool> {
        // To the kernel, a length of zero means everything that follows.
        if range.is_empty() {
            return Ok(true);
        }
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&describe(kind, &range))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Marks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn describe(kind: c_int, range: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: i64::try_from(range.end - range.start).unwrap_or(0),
        l_pid: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_claimed_once_and_stays_marked_while_anyone_shares_it() {
        let node = tempfile::NamedTempFile::new().unwrap();
        let [first, second, onlooker] = [(); 3].map(|()| Marks::open(node.path()).unwrap());
        let mark = |column| Mark { page: Page::Sessions, row: 7, column };
        assert!(first.claim(mark(0)).unwrap());
        assert!(!second.claim(mark(u32::MAX)).unwrap());
        assert!(second.set(mark(u32::MAX)).unwrap());
        assert_eq!(onlooker.others().unwrap(), [mark(0), mark(u32::MAX)]);
        drop(first);
        assert!(!onlooker.claim(mark(1)).unwrap());
        drop(second);
        assert!(onlooker.claim(mark(1)).unwrap());
    }

    #[test]
    fn the_layout_is_the_one_that_other_releases_use() {
        let mark = Mark { page: Page::Pulses, row: ROWS - 1, column: 5 };
        assert_eq!(mark.byte().start, 0x7fff_ffff_0000_0005);
        assert_eq!(Mark::at(0x2000_0003_0000_0004), Mark { page: Page::Users, row: 3, column: 4 });
    }
}
