//! What cudabox and a box's init say to each other, and the socket that carries it.
//!
//! Descriptors travel with the messages, so the command reads and writes the user's own pipes
//! and files. No runtime ever sees the environment or relays a byte.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Resource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::libraries::Environment;

/// The kernel's limit for one message.
const MOST_DESCRIPTORS: usize = 253;

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// Comes with the session's door, its badge and any lease, for init to hold to its end.
    Keep,
    /// Make a pty. Comes with the user's terminal, if its modes are there to be copied.
    OpenTerminal,
    /// Comes with one descriptor for each of [`Inheritance::descriptors`].
    Start(Box<Job>, Box<Inheritance>),
    /// Send a signal to the command's process group.
    Signal(i32),
    /// From a visitor: end the whole session.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    /// The first thing that a visitor hears.
    Welcome(Box<Welcome>),
    /// Comes with the pty's master.
    Terminal,
    /// The command has been stopped, as by Ctrl-Z.
    Stopped,
    /// The command's exit status, or why it could not start. Everything in the box is dead.
    Ended(Result<u8, Error>),
}

/// What runs in a box.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub cwd: OsString,
    pub environment: Environment,
    /// Directories to make first.
    pub directories: Vec<OsString>,
    /// The path of each script that puts a tool on `PATH`, and the tool that it starts.
    pub launchers: Vec<(OsString, OsString)>,
    /// The path of each link to make, and its target.
    pub links: Vec<(OsString, OsString)>,
    /// A command that must succeed first.
    pub compile: Option<Vec<OsString>>,
    pub command: Vec<OsString>,
    /// In an image, where cudabox cannot look: which word of the command init must find and check.
    pub unprobed: Option<usize>,
    /// The words that start cuda-gdb, for `attach`.
    pub debugger: Vec<OsString>,
}

impl Job {
    /// Its directory and environment, with nothing left to set up or to run.
    pub fn for_visitor(&self) -> Self {
        let (cwd, environment) = (self.cwd.clone(), self.environment.clone());
        Self { cwd, environment, debugger: self.debugger.clone(), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub job: Job,
    pub processes: Vec<Inmate>,
    pub pid_namespace: Option<PathBuf>,
}

/// A process in a box, as the box numbers it.
#[derive(Serialize, Deserialize)]
pub struct Inmate {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub rank: Option<u32>,
    pub uses_gpu: bool,
    pub is_traced: bool,
    pub is_traceable: bool,
}

/// What the command would have inherited had the user's shell started it.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    /// The numbers that the accompanying descriptors are to have.
    pub descriptors: Vec<RawFd>,
    /// The numbers that are to be the box's pty.
    pub on_terminal: Vec<RawFd>,
    pub umask: u32,
    pub ignored_signals: Vec<i32>,
    pub cpus: Vec<usize>,
    /// The soft value of each of [`LIMITS`].
    pub limits: [Option<u64>; LIMITS.len()],
}

/// The resource limits that follow the user into a box, as engines name them.
pub const LIMITS: [(&str, Resource); 8] = [
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many files are open"));
        }
        let header = [IoSlice::new(&length)];
        rustix::io::retry_on_intr(|| sendmsg(self, &header, &mut control, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&body)
    }

    /// Fails once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let header = rustix::io::retry_on_intr(|| {
            let header = &mut [IoSliceMut::new(&mut length)];
            recvmsg(self, header, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        (&self.0).read_exact(&mut length[header.bytes..])?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        let mut body = Vec::new();
        (&self.0).take(u32::from_le_bytes(length).into()).read_to_end(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
