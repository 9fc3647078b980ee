//! Lets a waiter (a launch in the queue for GPUs) sleep until the waiter before it leaves.
//!
//! Waiters with the same needs form a *group*. Only the first waiter of a group can be served next,
//! so only that waiter polls the lease table. Each waiter listens on an abstract socket, and the
//! next waiter in the group connects to that socket. The kernel ends the connection when the
//! listener exits or is killed.
//!
//! These sockets only save work: the lease table alone decides who is served. A waiter also polls
//! if it cannot connect to any earlier waiter. That happens if the earlier waiters are in another
//! network namespace, or run an older release.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use super::socket;
use super::waiters::Ticket;

/// Identifies the waiters that have the same needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Group(u64);

impl Group {
    pub fn of(needs: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        needs.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// Opens the socket of the waiter with this ticket (its number in the queue). `None` if the
    /// socket's name is in use.
    pub fn listen(self, ticket: Ticket) -> Option<UnixListener> {
        socket::listen(&self.socket_name(ticket)).ok()
    }

    /// Connects to the waiter with this ticket. `None` if that waiter is not in this group.
    pub fn follow(self, ticket: Ticket) -> Option<Predecessor> {
        let connection = socket::connect(&self.socket_name(ticket)).ok()?;
        Some(Predecessor { ticket, connection })
    }

    fn socket_name(self, ticket: Ticket) -> String {
        format!("cudabox-queue/{:016x}/{}", self.0, ticket.0)
    }
}

/// The nearest earlier waiter in the same group.
pub struct Predecessor {
    pub ticket: Ticket,
    /// Becomes readable when that waiter leaves the queue, or closes the connection to wake us.
    pub connection: OwnedFd,
}
