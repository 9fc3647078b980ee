//! A Unix socket that carries messages together with file descriptors.
//!
//! A frame is a four-byte length, followed by that many bytes of JSON. Descriptors travel with the
//! length. An empty frame carries only descriptors, which belong to the next message.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The kernel's limit for one `sendmsg`.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// The first message that init (the box's first process) sends on every connection. Its form must
/// never change.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
}

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let mut batches = descriptors.chunks(MAX_DESCRIPTORS);
        let last = batches.next_back().unwrap_or_default();
        batches.try_for_each(|batch| self.send_length(0, batch))?;
        self.send_length(body.len().try_into().map_err(io::Error::other)?, last)?;
        (&self.0).write_all(&body)
    }

    /// Fails with `UnexpectedEof` or `ConnectionReset` once the other side is gone, and with
    /// `InvalidData` if the message is not a `T`.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut length, mut descriptors) = (0, Vec::new());
        while length == 0 {
            length = self.receive_length(&mut descriptors)?;
        }
        let mut body = Vec::new();
        (&self.0).take(length.into()).read_to_end(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    /// Whether an error from `send` or `receive` means that the other side has closed the socket.
    pub fn is_closed(error: &io::Error) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    }

    fn send_length(&self, length: u32, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        let length = length.to_le_bytes();
        let header = [IoSlice::new(&length)];
        retry_on_intr(|| sendmsg(self, &header, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    fn receive_length(&self, descriptors: &mut Vec<OwnedFd>) -> io::Result<u32> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let header = retry_on_intr(|| {
            let header = &mut [IoSliceMut::new(&mut length)];
            recvmsg(self, header, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        // The kernel drops the descriptors for which this process has no room.
        if header.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        (&self.0).read_exact(&mut length[header.bytes..])?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        Ok(u32::from_le_bytes(length))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
