//! The remote end of the control channel: the SSH channel for the command line and signals.
//!
//! sshd starts a separate process for each channel. The control channel's process passes its
//! standard input to the session's process through a Unix socket.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::geteuid;
use rustix::stdio::stdin;

use super::protocol::{
    ForwardedSignal, Handshake, Request, SessionState, VERSION, read_message, write_message,
};
use crate::error::{Context, Error, Result};
use crate::protocol::Channel;
use crate::sys::poll::{readable, wait};
use crate::sys::socket::peer_credentials;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const FAILURE: &str = "cannot connect the remote session to its SSH control channel";

/// Serves the control channel until the session ends. This is the `box-host` verb.
pub fn serve_control_channel() -> Result<()> {
    let token = format!("{:032x}", fastrand::u128(..));
    let listener = address(&token).and_then(|it| UnixListener::bind_addr(&it)).context(FAILURE)?;
    let sync_directory = dirs::data_dir().map(|data| data.join("cudabox/synced"));
    let handshake = Handshake {
        version: VERSION.into(),
        executable: crate::sys::fs::own_program()?,
        token,
        sync_directory: sync_directory.filter(|it| fs::create_dir_all(it).is_ok()),
    };
    write_message(io::stdout(), &handshake).context(FAILURE)?;
    if let Some(session) = accept_session(&listener).context(FAILURE)? {
        session.send(&(), &[stdin()]).context(FAILURE)?;
        // A write fails only if the connection is lost, and then nobody can read an error.
        let _ = report_state(&session);
    }
    Ok(())
}

/// Returns `None` if the local machine disconnects before it starts a session.
fn accept_session(listener: &UnixListener) -> io::Result<Option<Channel>> {
    loop {
        match wait([readable(listener), Some((stdin(), PollFlags::RDHUP))], None)? {
            [_, true] => return Ok(None),
            [true, _] => {
                let (stream, _) = listener.accept()?;
                if is_same_user(&stream) {
                    return Ok(Some(Channel(stream)));
                }
            }
            _ => {}
        }
    }
}

/// Sends keep-alive messages until the session ends, and then reports the end.
///
/// The messages need no reply, because a suspended cudabox could not reply. The local machine's
/// kernel acknowledges the TCP packets even then. If that machine is unreachable, TCP gives up
/// sending, sshd closes the control channel, and the supervisor (the parent of the remote cudabox
/// that runs the verb) ends the session.
fn report_state(session: &Channel) -> io::Result<()> {
    while wait([readable(session)], Some(KEEP_ALIVE_INTERVAL))? == [false] {
        write_message(io::stdout(), &SessionState::Running)?;
    }
    write_message(io::stdout(), &SessionState::Ended)
}

/// The control channel's input, as the session's process holds it.
pub struct ControlChannel {
    input: BufReader<File>,
    /// `box-host` runs until this socket closes. sshd closes `input` when `box-host` exits.
    _server: Channel,
}

impl ControlChannel {
    /// Gets the channel from the `box-host` process that issued `token`, and reads the request.
    pub fn open(token: &str) -> Result<(Self, Request)> {
        let failure = || Error::new(FAILURE);
        let stream =
            address(token).and_then(|it| UnixStream::connect_addr(&it)).context(FAILURE)?;
        let server = Some(stream).filter(is_same_user).map(Channel).ok_or_else(failure)?;
        let input = server.receive::<()>().context(FAILURE)?.1.pop().ok_or_else(failure)?;
        let mut input = BufReader::new(File::from(input));
        let request = read_message(&mut input).ok_or_else(failure)?;
        Ok((Self { input, _server: server }, request))
    }

    /// Waits for the next signal. Returns `None` if the connection is lost.
    pub(super) fn next_signal(&mut self) -> Option<ForwardedSignal> {
        read_message(&mut self.input)
    }
}

fn address(token: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cudabox-login/{token}"))
}

/// An abstract socket has no permissions, so any user of the machine could be the peer.
fn is_same_user(stream: &UnixStream) -> bool {
    peer_credentials(stream).is_ok_and(|peer| peer.uid == geteuid().as_raw())
}
