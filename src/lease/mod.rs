//! Who holds which GPU, across users and runtimes, with no daemon and no files.

mod marks;
mod name;
mod queue;
mod sessions;
mod table;

use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::str::FromStr;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::marks::{Mark, Marks, Page, ROWS};
pub use self::name::SessionName;
pub use self::queue::QueueEntry;
pub use self::sessions::{ListedSession, SessionInfo, list_sessions};
pub use self::table::{LeaseTable, Ticket};
use crate::error::{Context, Result};
use crate::probe::gpu::Gpu;
use crate::probe::{devices, user};

/// A GPU's row in the table: a hash of its UUID, since its index depends on who is asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuKey(u32);

impl GpuKey {
    pub fn of(gpu: &Gpu) -> Self {
        let hash = Sha256::digest(gpu.uuid.as_ref().map_or("", |uuid| &uuid.0));
        Self(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % ROWS)
    }
}

/// Tells a session from any other of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u32);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// The table as it stands. It looks empty to someone who could not use a GPU anyway.
pub fn read_table() -> LeaseTable {
    open().and_then(|marks| read(&marks)).unwrap_or_default()
}

/// Holds GPUs until the last copy of its descriptor is closed.
pub struct Lease(Marks);

/// Whose held GPUs a box may join.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    #[default]
    None,
    Own,
    Any,
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "none" | "false" => Ok(Self::None),
            "own" => Ok(Self::Own),
            "any" | "true" => Ok(Self::Any),
            _ => Err("expected none, own or any"),
        }
    }
}

/// A GPU to take, and whose sessions may be on it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaseRequest {
    pub gpu: GpuKey,
    pub share: Share,
}

impl Lease {
    /// All of the GPUs or, if another session has been quicker, none. `most` is how many the
    /// user may then hold in all.
    pub fn take(
        lease_requests: &[LeaseRequest],
        session: SessionId,
        most: Option<usize>,
    ) -> Result<Option<Self>> {
        Self::take_at(devices::control(), lease_requests, session, most)
    }

    /// The same, where the host's control node is at another path.
    pub fn take_at(
        node: &Path,
        lease_requests: &[LeaseRequest],
        session: SessionId,
        most: Option<usize>,
    ) -> Result<Option<Self>> {
        let marks = open_at(node)?;
        let take = |&LeaseRequest { gpu, share }: &LeaseRequest| -> io::Result<bool> {
            let mark = Mark { page: Page::Sessions, row: gpu.0, column: session.0 };
            // Looked at last, since the user's other session may have ended since the choice.
            let is_own = || {
                marks.others().map(|marks| LeaseTable { marks, now: 0 }.users(gpu) == [user::uid()])
            };
            let is_taken = marks.claim(mark)?
                || match share {
                    Share::None => false,
                    Share::Own => marks.set(mark)? && is_own()?,
                    Share::Any => marks.set(mark)?,
                };
            Ok(is_taken && marks.set(Mark { page: Page::Users, column: user::uid(), ..mark })?)
        };
        for want in lease_requests {
            if !take(want).context("cannot take a lease")? {
                return Ok(None);
            }
        }
        // Counted afterwards, so that two launches at once cannot both slip under the limit.
        if let Some(most) = most {
            let mut held = read(&marks)?.held_by_user(user::uid());
            held.extend(lease_requests.iter().map(|want| want.gpu));
            if held.len() > most {
                return Ok(None);
            }
        }
        Ok(Some(Self(marks)))
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open() -> Result<Marks> {
    open_at(devices::control())
}

fn open_at(node: &Path) -> Result<Marks> {
    devices::check(node)?;
    Marks::open(node).context(format!("cannot open {}", node.display()))
}

fn read(marks: &Marks) -> Result<LeaseTable> {
    Ok(LeaseTable { marks: marks.others().context("cannot read the leases")?, now: now() })
}

/// Tenths of a second.
fn now() -> u32 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 10 + time.tv_nsec / 100_000_000) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sharing_with_ones_own_never_joins_another_user() {
        let node = tempfile::NamedTempFile::new().unwrap();
        let take = |share| {
            Lease::take_at(
                node.path(),
                &[LeaseRequest { gpu: GpuKey(1), share }],
                SessionId(9),
                None,
            )
            .unwrap()
        };
        let own = [take(Share::Own).unwrap(), take(Share::Own).unwrap()];
        assert!(take(Share::None).is_none());
        drop(own);

        let colleague = Marks::open(node.path()).unwrap();
        colleague.claim(Mark { page: Page::Sessions, row: 1, column: 5 }).unwrap();
        assert!(take(Share::Own).is_none());
        colleague.set(Mark { page: Page::Users, row: 1, column: user::uid() + 1 }).unwrap();
        assert!(take(Share::Own).is_none() && take(Share::Any).is_some());
    }
}
