//! Takes and reads the locks of the lease table as cudabox 0.1.0 does.
//!
//! It deliberately shares no code with the product. If a test that uses it fails, this build can no
//! longer share a machine with that release: change the product, not this file.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int};
use rustix::time::{ClockId, clock_gettime};
use sha2::{Digest, Sha256};

use crate::lab::machine::uuid;
use crate::lab::user::User;

pub const SESSIONS: i64 = 0;
pub const USERS: i64 = 1;
pub const REQUESTS: i64 = 2;
pub const HEARTBEATS: i64 = 3;
const ROW_LENGTH: i64 = 1 << 32;

/// The row of one of the user's GPUs.
pub fn gpu_row(user: &User, index: usize) -> u32 {
    let hash = Sha256::digest(uuid(user.number, index));
    u32::from_be_bytes(hash[..4].try_into().unwrap()) % (1 << 29)
}

/// The time as a heartbeat stores it: tenths of a second, in 24 bits.
pub fn now() -> u32 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 10 + time.tv_nsec / 100_000_000) as u32 % (1 << 24)
}

/// One process of the old release.
pub struct OldRelease(File);

impl OldRelease {
    pub fn open(node: &std::path::Path) -> Self {
        Self(File::options().read(true).write(true).open(node).unwrap())
    }

    /// Adds an entry if its row is empty, and returns whether it was.
    pub fn insert_first(&self, page: i64, row: u32, column: u32) -> bool {
        let (start, byte) = (offset(page, row, 0), offset(page, row, column));
        let is_empty = self.fcntl(F_OFD_SETLK, F_WRLCK, start, ROW_LENGTH).is_some();
        if is_empty {
            self.insert(page, row, column);
            self.fcntl(F_OFD_SETLK, F_UNLCK, start, byte - start).unwrap();
            self.fcntl(F_OFD_SETLK, F_UNLCK, byte + 1, start + ROW_LENGTH - byte - 1).unwrap();
        }
        is_empty
    }

    pub fn insert(&self, page: i64, row: u32, column: u32) {
        self.fcntl(F_OFD_SETLK, F_RDLCK, offset(page, row, column), 1).unwrap();
    }

    pub fn remove(&self, page: i64, row: u32, column: u32) {
        self.fcntl(F_OFD_SETLK, F_UNLCK, offset(page, row, column), 1).unwrap();
    }

    /// The column of another process's entry in this row. The entry must be a read lock on one byte.
    pub fn column(&self, page: i64, row: u32) -> Option<u32> {
        let lock = self.fcntl(F_OFD_GETLK, F_WRLCK, offset(page, row, 0), ROW_LENGTH).unwrap();
        (c_int::from(lock.l_type) != F_UNLCK).then(|| {
            assert_eq!((c_int::from(lock.l_type), lock.l_len), (F_RDLCK, 1));
            lock.l_start as u32
        })
    }

    fn fcntl(&self, command: c_int, kind: c_int, l_start: i64, l_len: i64) -> Option<libc::flock> {
        let mut lock = libc::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 };
        // SAFETY: both lock commands take a pointer to one `flock`, and `lock` outlives the call.
        let result = unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) };
        (result == 0).then_some(lock)
    }
}

/// Unlocks explicitly, because a child that another test has just forked shares the descriptor.
impl Drop for OldRelease {
    fn drop(&mut self) {
        self.fcntl(F_OFD_SETLK, F_UNLCK, 0, 0);
    }
}

fn offset(page: i64, row: u32, column: u32) -> i64 {
    page << 61 | i64::from(row) << 32 | i64::from(column)
}
