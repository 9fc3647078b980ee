//! Records who holds and who waits for each GPU, across users and runtimes, with no daemon.
//!
//! A *lease* is a session's hold on its GPUs. A *waiter* is a launch in the queue. Both are entries
//! in one table, which is stored as locks on the driver's *control node*, `/dev/nvidiactl`.

mod idle;
mod locks;
mod name;
mod queue;
mod release;
mod sessions;
mod socket;
mod table;
mod waiters;
mod wakeup;

use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::idle::{IdleNotice, idle_times};
use self::locks::{Entry, LockFile, Page, ROWS};
pub use self::name::SessionName;
pub use self::queue::{Needs, QueueEntry};
pub use self::release::{HeldLease, end_notice, wait_for_ending};
pub use self::sessions::{ListedSession, SessionInfo, find_sessions, list_sessions};
pub use self::socket::close_connections;
pub use self::table::LeaseTable;
use self::waiters::Ticket;
use crate::error::{Context, Error, Result};
use crate::probe::gpu::Gpu;
use crate::probe::{devices, user};

/// A GPU's row in the table. The row is a hash of the UUID, because a GPU's index can differ
/// between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuKey(u32);

impl GpuKey {
    pub fn of(gpu: &Gpu) -> Self {
        let hash = Sha256::digest(gpu.uuid.as_ref().map_or("", |uuid| &uuid.0));
        Self(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % ROWS)
    }
}

/// A random number that identifies a session. Names are not unique across users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u32);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// Reads the table for a launch that has not joined the queue. The result is empty if the user
/// cannot open the control node; such a user cannot use a GPU either.
pub fn read_table() -> LeaseTable {
    let file = open(devices::control()).ok();
    file.and_then(|file| LeaseTable::read(&file, Ticket::LAST).ok()).unwrap_or_default()
}

/// Which held GPUs a launch may share: none, those that only the same user holds, or any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

/// A GPU to take, and whose sessions may already hold it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaseRequest {
    pub gpu: GpuKey,
    pub share: Share,
}

/// Holds GPUs until the last copy of its descriptor is closed.
pub struct Lease(LockFile);

impl Lease {
    /// Takes all of the GPUs. Takes none, and returns `None`, if another session took one of them
    /// first, or if the user would then hold more than `max_gpus` in total.
    pub fn take(
        requests: &[LeaseRequest],
        session: SessionId,
        max_gpus: Option<usize>,
    ) -> Result<Option<Self>> {
        Self::take_at(devices::control(), requests, session, max_gpus)
    }

    /// Like [`Self::take`], in a container that has the host's control node at another path.
    pub fn take_at(
        node: &Path,
        requests: &[LeaseRequest],
        session: SessionId,
        max_gpus: Option<usize>,
    ) -> Result<Option<Self>> {
        const FAILURE: &str = "cannot take a lease";
        let lease = Self(open(node)?);
        for &request in requests {
            if !lease.add(request, session).context(FAILURE)? {
                return Ok(None);
            }
        }
        // The GPUs are counted after they are taken, so that two simultaneous launches cannot
        // exceed the limit together.
        if let Some(max_gpus) = max_gpus {
            let table = LeaseTable::read_holders(&lease.0).context(FAILURE)?;
            let mut held = table.held_by_user(user::uid());
            held.extend(requests.iter().map(|request| request.gpu));
            if held.len() > max_gpus {
                return Ok(None);
            }
        }
        Ok(Some(lease))
    }

    /// Returns false if the GPU has a holder that the request does not allow.
    fn add(&self, LeaseRequest { gpu, share }: LeaseRequest, id: SessionId) -> io::Result<bool> {
        let file = &self.0;
        let session = Entry { page: Page::Sessions, row: gpu.0, column: id.0 };
        let user = Entry { page: Page::Users, row: gpu.0, column: user::uid() };
        let is_taken = file.insert_first(session)?
            || match share {
                Share::None => false,
                // Add our entry first, and check the users afterwards: another user may have taken
                // the GPU since it was chosen.
                Share::Own => {
                    file.insert(session)? && file.all_in(Page::Users.row(gpu.0))? == [user]
                }
                Share::Any => file.insert(session)?,
            };
        Ok(is_taken && file.insert(user)?)
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The error for a control node on which cudabox's locks keep failing.
pub fn locked_by_another_program(node: &Path) -> Error {
    Error::new(format!("another program keeps {} locked", node.display()))
        .cause("cudabox stores its leases as locks on that device")
        .hint("find the program with `lslocks`, and end it")
}

fn open(node: &Path) -> Result<LockFile> {
    devices::check(node)?;
    LockFile::open(node).context(format!("cannot open {}", node.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn share_own_never_joins_a_gpu_that_another_user_holds() {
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

        let colleague = LockFile::open(node.path()).unwrap();
        colleague.insert_first(Entry { page: Page::Sessions, row: 1, column: 5 }).unwrap();
        assert!(take(Share::Own).is_none());
        colleague.insert(Entry { page: Page::Users, row: 1, column: user::uid() + 1 }).unwrap();
        assert!(take(Share::Own).is_none() && take(Share::Any).is_some());
    }
}
