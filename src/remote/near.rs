//! The near end of a session: gives it the user's streams, and passes their signals on.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use rustix::process::Signal;

use super::login::{Login, SSH_FAILED};
use super::{BEAT, Pulse, Request, mi, say};
use crate::error::{Context, Error, Result};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{self, Signals};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    /// On a terminal if the user is at one, and else as they are.
    Usual,
    /// An editor's machine interface.
    Mi,
}

impl Login {
    /// Returns the far command's exit status.
    pub fn run(mut self, request: Request, streams: Streams) -> Result<u8> {
        let on_terminal =
            streams == Streams::Usual && io::stdin().is_terminal() && io::stdout().is_terminal();
        let words = format!("box-arrival {}", self.greeting.token);
        let mut command = self.far_cudabox(if on_terminal { "-t" } else { "-T" }, &words);
        if !on_terminal {
            // It only hands its streams to the master, and Ctrl-C would end it.
            command.process_group(0);
        }
        if streams == Streams::Mi {
            command.stdout(Stdio::piped());
        }

        let not_ignored = signals::not_ignored().filter(|&signal| signal != Signal::TSTP);
        let mut signals =
            Signals::catch(not_ignored.chain([Signal::CHILD])).context("cannot catch signals")?;
        let (pulses, to_send) = mpsc::channel();
        let mut lifeline =
            self.master.stdin.take().ok_or_else(|| Error::new("ssh has no input"))?;
        thread::spawn(move || -> io::Result<()> {
            say(&mut lifeline, &request)?;
            loop {
                match to_send.recv_timeout(BEAT) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    pulse => say(&mut lifeline, &pulse.unwrap_or(Pulse::Alive))?,
                }
            }
        });
        let mut session = command.spawn().context("cannot run ssh")?;
        let filter = session.stdout.take().map(|output| thread::spawn(|| mi::relay(output)));

        let status = loop {
            if let Some(status) = session.try_wait().context("cannot wait for ssh")? {
                break status.code().unwrap_or(SSH_FAILED);
            }
            wait([readable(&signals)], None).context("cannot wait for ssh")?;
            for signal in signals.take().into_iter().filter(|&signal| signal != Signal::CHILD) {
                let _ = pulses.send(Pulse::Signal(signal.as_raw()));
            }
        };
        filter.map(thread::JoinHandle::join);
        // That status is also one that a command can give. The far end says if it saw one end.
        if status == SSH_FAILED && !self.saw_the_end() {
            return Err(Error::new(format!("the connection to {} was lost", self.target))
                .hint("the session there has ended, or will within a minute; its files are kept"));
        }
        Ok(status as u8)
    }

    fn saw_the_end(&mut self) -> bool {
        let has_news = wait([readable(self.replies.get_ref())], Some(Duration::from_secs(2)));
        has_news.is_ok_and(|[it]| it) && super::hear::<Pulse>(&mut self.replies).is_some()
    }
}
