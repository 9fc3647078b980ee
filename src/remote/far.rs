//! The far end: answers the login, and ties the session that follows to its lifeline.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Signal, getpid, kill_process};
use rustix::stdio::stdin;

use super::{Greeting, Pulse, RELEASE, Request, SILENCE, hear, say};
use crate::error::{Context, Error, Result};
use crate::probe::user;
use crate::protocol::Channel;
use crate::sys::poll::{readable, wait};
use crate::sys::signals::status_after;

const LOST: &str = "cannot reach the other half of this login";

fn address(token: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cudabox-login/{token}"))
}

/// Anyone on the machine can reach an abstract socket.
fn is_own(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid.as_raw() == user::uid())
}

/// Runs on the first channel, and hands that channel's input to the session.
pub fn answer() -> Result<()> {
    let token = format!("{:032x}", fastrand::u128(..));
    let listener = address(&token).and_then(|it| UnixListener::bind_addr(&it)).context(LOST)?;
    let copies = dirs::data_dir().map(|data| data.join("cudabox/synced"));
    let copies = copies.filter(|copies| fs::create_dir_all(copies).is_ok());
    let greeting = Greeting {
        release: RELEASE.into(),
        cudabox: crate::sys::fs::own_program()?,
        token,
        copies,
    };
    say(io::stdout(), &greeting).context(LOST)?;
    let session = loop {
        match wait([readable(&listener), Some((stdin(), PollFlags::RDHUP))], None).context(LOST)? {
            [_, true] => return Ok(()),
            [true, _] => match listener.accept().context(LOST)? {
                (stream, _) if is_own(&stream) => break Channel(stream),
                _ => {}
            },
            _ => {}
        }
    };
    session.send(&(), &[stdin()]).context(LOST)?;
    // sshd would close the lifeline if this process ended first.
    let _ = session.receive::<()>();
    let _ = say(io::stdout(), &Pulse::Alive);
    Ok(())
}

/// Runs on the session's channel. Once [`Arrival::watch`] is called, this process gets the near
/// end's signals, and ends if the connection is lost.
pub fn arrive(token: &str) -> Result<(Request, Arrival)> {
    let stream = address(token).and_then(|it| UnixStream::connect_addr(&it)).context(LOST)?;
    let channel = Some(stream).filter(is_own).map(Channel).ok_or_else(|| Error::new(LOST))?;
    let lifeline =
        channel.receive::<()>().context(LOST)?.1.pop().ok_or_else(|| Error::new(LOST))?;
    let mut lifeline = BufReader::new(File::from(lifeline));
    let request = hear(&mut lifeline).ok_or_else(|| Error::new(LOST))?;
    Ok((request, Arrival { channel, lifeline }))
}

pub struct Arrival {
    channel: Channel,
    lifeline: BufReader<File>,
}

impl Arrival {
    pub fn watch(self) {
        let Self { channel, mut lifeline } = self;
        let (sender, pulses) = mpsc::channel();
        thread::spawn(move || {
            std::iter::from_fn(|| hear::<Pulse>(&mut lifeline)).try_for_each(|it| sender.send(it))
        });
        thread::spawn(move || {
            let _open = channel;
            while let Ok(pulse) = pulses.recv_timeout(SILENCE) {
                if let Pulse::Signal(number) = pulse {
                    Signal::from_named_raw(number).map(|signal| kill_process(getpid(), signal));
                }
            }
            // As when a terminal closes. If the command outlasts that, its init ends it.
            let _ = kill_process(getpid(), Signal::HUP);
            thread::sleep(Duration::from_secs(2));
            std::process::exit(status_after(Signal::HUP.as_raw()).into());
        });
    }
}
