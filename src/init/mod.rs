//! PID 1 of every box. It is what makes the runtimes alike.
//!
//! Its socket to cudabox is its lifeline: when that closes, for whatever reason, init kills and
//! reaps everything in the box before it exits.

mod job;
mod pty;
mod reap;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{self, Pid, Signal};

use self::job::Launcher;
use self::pty::Pty;
use crate::error::{Context, Error, Result};
use crate::events::{FORWARDED, Signals, readable, status_after, wait};
use crate::wire::{Channel, FromInit, ToInit};

const LIFELINE: &str = "the box has lost its connection to cudabox";

pub fn main(socket: &Path) -> Result<u8> {
    let signals = Signals::catch(FORWARDED.into_iter().chain([Signal::CHILD]));
    let signals = signals.context("cannot catch signals")?;
    let channel = Channel(UnixStream::connect(socket).context(LIFELINE)?);
    // Some runtimes have done this already.
    let _ = process::setsid();
    // Without a PID namespace, orphans would otherwise slip away to the host's init.
    let _ = process::set_child_subreaper(Some(process::getpid()));

    let mut init = Init { channel, signals, pty: None };
    let outcome = init.serve();
    reap::everything();
    let delivered = init.channel.send(&FromInit::Ended(outcome), &[]);
    if let (Err(_), Some(pty)) = (delivered, &init.pty) {
        pty.rescue_users_terminal();
    }
    Ok(0)
}

struct Init {
    channel: Channel,
    signals: Signals,
    pty: Option<Pty>,
}

impl Init {
    fn serve(&mut self) -> Result<u8> {
        let (job, launcher) = loop {
            match self.channel.receive().context(LIFELINE)? {
                (ToInit::OpenTerminal, mut users) => {
                    let (pty, master) = Pty::open(users.pop()).context("cannot open a pty")?;
                    self.pty = Some(pty);
                    self.channel.send(&FromInit::Terminal, &[master.as_fd()]).context(LIFELINE)?;
                }
                (ToInit::Start(job, inheritance), descriptors) => {
                    let launcher =
                        Launcher::new(&job, *inheritance, descriptors, self.pty.as_ref());
                    break (job, launcher?);
                }
                (ToInit::Signal(signal), _) => return Ok(status_after(signal)),
            }
        };
        if let Some(compile) = &job.compile {
            match self.supervise(launcher.start_aside(compile)?)? {
                0 => {}
                interrupted @ 129..=192 => return Ok(interrupted),
                status => {
                    return Err(Error::new(format!("nvcc failed with status {status}")).hint(
                        "mend what it reports; to use other flags, compile it yourself with -g -G",
                    ));
                }
            }
        }
        let command = launcher.start(&job.command)?;
        // A pipe's other end must see it close when the command closes it.
        drop(launcher);
        self.supervise(command)
    }

    /// Passes signals on, and reaps orphans, until the command ends.
    fn supervise(&mut self, command: Pid) -> Result<u8> {
        // The group is gone if the command has just died.
        let forward = |signal| process::kill_process_group(command, signal).unwrap_or(());
        loop {
            let interests = [readable(&self.channel), readable(&self.signals)];
            let [message, _] = wait(interests, None).context("cannot wait")?;
            if message
                && let (ToInit::Signal(number), _) = self.channel.receive().context(LIFELINE)?
            {
                Signal::from_named_raw(number).map(forward);
            }
            for signal in self.signals.take() {
                // The terminal has hung up, or an engine is stopping the container.
                if signal == Signal::HUP || signal == Signal::TERM {
                    forward(signal);
                    forward(Signal::CONT);
                }
            }
            for status in reap::changes_of(command) {
                if status.stopped() {
                    self.channel.send(&FromInit::Stopped, &[]).context(LIFELINE)?;
                } else if let Some(signal) = status.terminating_signal() {
                    return Ok(status_after(signal));
                } else if let Some(status) = status.exit_status() {
                    return Ok(status as u8);
                }
            }
        }
    }
}
