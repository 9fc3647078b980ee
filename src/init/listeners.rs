//! The sockets and the lease that init (the box's first process) holds. The rest of the machine
//! sees a session through them.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use super::tracing;
use crate::lease::HeldLease;
use crate::sys::poll::{Interest, readable};

pub struct Listeners {
    /// `exec` and `attach` connect here.
    pub clients: UnixListener,
    /// `cudabox stop` connects here to end the session. Init needs no new process or descriptor to
    /// notice the connection, so this works even when the box has reached its limits.
    stop: Option<UnixListener>,
    /// The socket whose name lists the session in `ps`. `ps` connects only to learn the owner.
    pub announcement: UnixListener,
    pub lease: Option<HeldLease>,
    pub tracing: tracing::Requests,
    /// Init's end of a socket pair. Each attached debugger holds a copy of the other end.
    attachments: UnixStream,
    attachments_peer: Option<UnixStream>,
}

impl Listeners {
    /// Takes the descriptors of `ToInit::Hold`.
    pub fn new(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(io::ErrorKind::InvalidData);
        let (clients, stop, announcement) = (next()?.into(), next()?.into(), next()?.into());
        let lease = next().ok().zip(next().ok());
        let (attachments, peer) = UnixStream::pair()?;
        Ok(Self {
            clients,
            stop: Some(stop),
            announcement,
            lease: lease.map(|(lease, end_notice)| HeldLease { lease, end_notice }),
            tracing: tracing::Requests::new()?,
            attachments,
            attachments_peer: Some(peer),
        })
    }

    /// What to wait for: a new client, a request to stop, a connection from `ps`, a request to
    /// allow tracing, and the last debugger's detach.
    pub fn interests(&self) -> [Interest<'_>; 5] {
        [
            readable(&self.clients),
            self.stop.as_ref().and_then(readable),
            readable(&self.announcement),
            self.tracing.interest(),
            readable(&self.attachments),
        ]
    }

    /// The descriptor that tells a client when the session is about to end.
    pub fn session_end_for_client(&self) -> Option<BorrowedFd<'_>> {
        self.attachments_peer.as_ref().map(AsFd::as_fd)
    }

    /// Asks every attached debugger to detach. The last of [`Self::interests`] is ready once they
    /// have all detached.
    pub fn begin_ending(&mut self) {
        (self.stop, self.attachments_peer) = (None, None);
        let _ = self.attachments.shutdown(Shutdown::Write);
    }
}
