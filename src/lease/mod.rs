//! Who holds which GPU, across users and runtimes, with no daemon and no files.

mod ledger;
mod marks;
mod name;
mod queue;
mod roster;

use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::ledger::{Ledger, Ticket};
use self::marks::{Mark, Marks, Page, ROWS};
pub use self::name::SessionName;
pub use self::queue::Place;
pub use self::roster::{Badge, Session, sessions};
use crate::error::{Context, Result};
use crate::host::gpu::Gpu;
use crate::host::{devices, user};

/// A GPU's row in the table: a hash of its UUID, since its index depends on who is asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(u32);

impl Key {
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
pub fn ledger() -> Ledger {
    open().and_then(|marks| read(&marks)).unwrap_or_default()
}

/// Holds GPUs until the last copy of its descriptor is closed.
pub struct Lease(Marks);

/// A GPU to take, and whether other sessions may be on it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Want {
    pub gpu: Key,
    pub shared: bool,
}

impl Lease {
    /// All of the GPUs or, if another session has been quicker, none. `most` is how many the
    /// user may then hold in all.
    pub fn take(wants: &[Want], session: SessionId, most: Option<usize>) -> Result<Option<Self>> {
        Self::take_at(devices::control(), wants, session, most)
    }

    /// The same, where the host's control node is at another path.
    pub fn take_at(
        node: &Path,
        wants: &[Want],
        session: SessionId,
        most: Option<usize>,
    ) -> Result<Option<Self>> {
        let marks = open_at(node)?;
        let take = |&Want { gpu: Key(row), shared }: &Want| -> io::Result<bool> {
            let mark = Mark { page: Page::Sessions, row, column: session.0 };
            Ok(if shared { marks.set(mark)? } else { marks.claim(mark)? }
                && marks.set(Mark { page: Page::Users, row, column: user::uid() })?)
        };
        for want in wants {
            if !take(want).context("cannot take a lease")? {
                return Ok(None);
            }
        }
        // Counted afterwards, so that two launches at once cannot both slip under the limit.
        if let Some(most) = most {
            let mut held = read(&marks)?.held_by_user(user::uid());
            held.extend(wants.iter().map(|want| want.gpu));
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

fn read(marks: &Marks) -> Result<Ledger> {
    Ok(Ledger { marks: marks.others().context("cannot read the leases")?, now: now() })
}

/// Tenths of a second.
fn now() -> u32 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 10 + time.tv_nsec / 100_000_000) as u32
}
