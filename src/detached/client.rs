//! Talks to a detached session's server, for `send` and `resume`.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::Signal;
use rustix::termios::tcgetwinsize;

use super::Directory;
use super::protocol::{Commands, Release, Reply, Request, Size, VERSION};
use crate::error::{Error, Result};
use crate::plan::Streams;
use crate::protocol::{Channel, Hello};
use crate::session::{Relay, streams_to_relay};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{Signals, TERMINATING};
use crate::ui::{self, Ui};

pub(super) const DETACH_KEY: u8 = 0x1c;
const DETACH_KEY_NAME: &str = "Ctrl-\\";

/// Undoes what cuda-gdb may have turned on: the other screen, mouse reports, paste mode and a hidden
/// cursor. It ends the prompt's line too.
const RESET_MODES: &[u8] = b"\x1b[?1047l\x1b[?1000l\x1b[?1006l\x1b[?2004l\x1b[?25h\n";
/// How much longer than asked a client waits, before it takes the server to be stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// `resume` first shows this many lines of the log.
const RECENT_LINES: usize = 15;

pub struct Client {
    directory: Directory,
    channel: Channel,
}

impl Client {
    pub fn connect(name: &str) -> Result<Self> {
        let directory = Directory::find(name)?;
        let greet = || {
            let channel = Channel(directory.connect()?);
            channel.0.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            channel.receive::<Hello>().map(|(hello, _)| (channel, hello.version))
        };
        match greet().map_err(|error| failure(&directory, &error))? {
            (channel, VERSION) => Ok(Self { directory, channel }),
            _ => Err(Error::new(format!("another release of cudabox started session {name}"))
                .hint(format!("use that release, or end it: cudabox stop {}", directory.name()))),
        }
    }

    pub fn name(&self) -> String {
        self.directory.name()
    }

    pub fn send(&self, commands: Commands) -> Result<Reply> {
        let ask = || {
            self.channel.0.set_read_timeout(commands.timeout.checked_add(ANSWER_TIMEOUT))?;
            self.channel.send(&Request::Send(commands), &[])?;
            self.channel.receive()
        };
        ask().map(|(reply, _)| reply).map_err(|error| failure(&self.directory, &error))
    }

    /// Puts this terminal on the session. Returns the session's status if it ends, and else 0.
    pub fn resume(&self, ui: Ui) -> Result<u8> {
        let name = self.name();
        let streams = streams_to_relay(Streams { is_interactive: true, ..Streams::default() });
        if streams.is_empty() {
            return Err(Error::new("`resume` needs a terminal")
                .hint(format!("a script can use `cudabox send {name} COMMAND`")));
        }
        ui.note(format!("resuming {name}; {DETACH_KEY_NAME} detaches again"));
        let release = self.relay(&streams).map_err(|error| failure(&self.directory, &error))?;
        let message = match release {
            Release::SessionEnded(status) => return Ok(status),
            Release::Detached => format!("detached; to go back: cudabox resume {name}"),
            Release::Replaced => format!("another terminal has resumed {name}"),
        };
        let _ = ui::report_bytes(RESET_MODES);
        ui.note(message);
        Ok(0)
    }

    fn relay(&self, streams: &[i32]) -> io::Result<Release> {
        let mut signals =
            Signals::catch(TERMINATING.into_iter().chain([Signal::WINCH, Signal::CONT]))?;
        let (ours, servers) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let log = self.directory.log();
        let start = log.rmatch_indices('\n').nth(RECENT_LINES).map_or(0, |(at, _)| at + 1);
        let _ = ui::report_bytes(&log.as_bytes()[start..]);
        self.channel.send(&Request::Resume(terminal_size()?), &[servers.as_fd()])?;
        drop(servers);

        let mut relay = Relay::new(Some(ours.into()), streams, None);
        loop {
            let [keys, output, room] = relay.interests();
            let interests = [keys, output, room, readable(&self.channel), readable(&signals)];
            let [keys, output, _, has_message, _] = wait(interests, relay.timeout())?;
            relay.transfer(keys, output);
            let caught = signals.take();
            if relay.take_hang_up() || caught.iter().any(|it| TERMINATING.contains(it)) {
                return Ok(Release::Detached);
            }
            if has_message {
                // The server drops a terminal that is too slow, and sends no message then.
                let release = self.channel.receive().map(|(release, _)| release);
                return release.or_else(|it| {
                    self.directory.ending().map_or(Ok(Release::Detached), |_| Err(it))
                });
            }
            if !caught.is_empty() {
                relay.resume();
                self.channel.send(&terminal_size()?, &[])?;
            }
        }
    }
}

fn terminal_size() -> io::Result<Size> {
    let size = tcgetwinsize(rustix::stdio::stdin())?;
    Ok(Size { rows: size.ws_row, columns: size.ws_col })
}

fn failure(directory: &Directory, error: &io::Error) -> Error {
    let name = directory.name();
    match directory.ending() {
        Some(ending) => Error::new(format!("session {name} {ending}"))
            .hint(format!("to see what it printed: cudabox logs {name}")),
        None => Error::new(format!("session {name} does not answer"))
            .caused_by(error)
            .hint(format!("to end it: cudabox stop {name}")),
    }
}
