//! Connects cudabox to a command that init (the box's first process) runs.
//!
//! The user's shell sees only cudabox. So cudabox passes keys and signals to the command, and
//! suspends itself when the command is suspended.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{self, Signal};

use super::Inherited;
use super::exit::{Interrupt, JobExit};
use super::input::InputWatch;
use super::signals::CaughtSignals;
use super::terminal::{self, Relay};
use crate::error::Error;
use crate::plan::Streams;
use crate::protocol::{Channel, FromInit, Job, ToInit};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{Scope, with_default_action};

pub enum JobError {
    /// Init closed its socket without reporting how the command ended.
    InitGone,
    Failed(Error),
}

impl JobError {
    /// `init_gone` makes the error for [`Self::InitGone`], since only the caller knows what the
    /// loss of init means.
    pub fn into_error(self, init_gone: impl FnOnce() -> Error) -> Error {
        match self {
            Self::InitGone => init_gone(),
            Self::Failed(error) => error,
        }
    }
}

impl From<io::Error> for JobError {
    fn from(error: io::Error) -> Self {
        if Channel::is_closed(&error) {
            return Self::InitGone;
        }
        Self::Failed(Error::new("cannot communicate with the box's init").caused_by(&error))
    }
}

pub struct RunningJob {
    channel: Channel,
    relay: Relay,
    input: InputWatch,
    /// The file in memory to which a captured command writes.
    output: Option<File>,
    /// cudabox has received SIGTSTP, and will suspend itself once the command is suspended.
    is_suspending: bool,
    has_forwarded_sigint: bool,
    exit: Option<JobExit>,
}

impl RunningJob {
    /// Asks init to start a job.
    pub fn start(channel: Channel, job: &Job, streams: Streams) -> Result<Self, JobError> {
        let on_terminal = terminal::streams_to_relay(streams);
        let mut relay = Relay::default();
        if !on_terminal.is_empty() {
            ignore_closed(channel.send(&ToInit::OpenTerminal, terminal::to_copy().as_slice()))?;
            match channel.receive()? {
                (FromInit::Ended(Err(error)), _) => return Err(JobError::Failed(error)),
                (_, mut master) => {
                    relay = Relay::new(master.pop(), &on_terminal, streams.input_rewriter)
                }
            }
        }
        let captured = streams.is_captured.then(capture_files).transpose()?;
        let (inheritance, descriptors) = match &captured {
            Some((input, output)) => {
                Inherited::get().with_streams([input, output, output].map(AsFd::as_fd))
            }
            None => Inherited::get().with_terminal(&on_terminal),
        };
        ignore_closed(
            channel.send(&ToInit::Start(job.clone().into(), inheritance.into()), &descriptors),
        )?;
        Ok(Self {
            channel,
            input: InputWatch::new(streams.ends_when_input_closes && !relay.is_open()),
            relay,
            output: captured.map(|(_, output)| output),
            is_suspending: false,
            has_forwarded_sigint: false,
            exit: None,
        })
    }

    /// Returns once all of the job's processes are dead, or with `None` when the time is up.
    pub fn wait(
        &mut self,
        signals: &mut CaughtSignals,
        timeout: Option<Duration>,
    ) -> Result<Option<JobExit>, JobError> {
        let began = Instant::now();
        while self.exit.is_none() {
            let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
            if left == Some(Duration::ZERO) {
                break;
            }
            let [keys, output, pty_has_room] = self.relay.interests();
            let interests = [
                readable(&self.channel),
                readable(signals),
                keys,
                output,
                pty_has_room,
                self.input.interest(),
            ];
            let timeout =
                [left, self.relay.timeout(), self.input.timeout()].into_iter().flatten().min();
            let [has_message, has_signal, keys, output, _, input_closed] =
                wait(interests, timeout)?;

            if self.input.is_closed_and_unread(input_closed) {
                self.send(&ToInit::Terminate);
            }
            if has_signal {
                signals.take().into_iter().for_each(|(signal, scope)| self.handle(signal, scope));
            }
            self.relay.transfer(keys, output);
            if self.relay.take_hang_up() {
                self.send(&ToInit::HangUp);
            }
            if has_message {
                self.receive()?;
            }
        }
        Ok(self.exit)
    }

    /// Closes the connection, which makes init kill a job that is still running. Returns how the
    /// command ended, if it has, and its captured output.
    pub fn finish(self) -> (Option<JobExit>, String) {
        let mut output = Vec::new();
        if let Some(mut file) = self.output {
            let _ = file.rewind().and_then(|()| file.read_to_end(&mut output));
        }
        (self.exit, String::from_utf8_lossy(&output).into_owned())
    }

    fn handle(&mut self, signal: Signal, scope: Scope) {
        match signal {
            Signal::CONT => self.relay.resume(),
            Signal::WINCH if self.relay.is_open() => self.relay.resize(),
            _ => self.send(&ToInit::Signal(signal.as_raw(), scope)),
        }
        self.is_suspending |= signal == Signal::TSTP;
        self.has_forwarded_sigint |= signal == Signal::INT;
    }

    fn receive(&mut self) -> Result<(), JobError> {
        match self.channel.receive()?.0 {
            FromInit::Ended(exit) => {
                let interrupt = (self.has_forwarded_sigint.then_some(Interrupt::Signal))
                    .or(self.relay.has_passed_interrupt_key().then_some(Interrupt::Key));
                self.exit = Some(JobExit::new(exit.map_err(JobError::Failed)?, interrupt));
            }
            // cudabox suspends itself too if it passed on SIGTSTP, or if Ctrl-Z may have been
            // typed. Otherwise someone has signalled the command directly, and will also continue
            // the command.
            FromInit::Suspended if self.is_suspending || self.relay.is_open() => self.suspend()?,
            _ => {}
        }
        Ok(())
    }

    /// Suspends cudabox until the shell continues it, and then continues the command.
    fn suspend(&mut self) -> io::Result<()> {
        self.relay.release();
        // Ctrl-Z typed in the box must suspend the caller's whole pipeline, as it would outside.
        let was_typed = !std::mem::take(&mut self.is_suspending);
        // SIGTSTP, unlike SIGSTOP, is discarded if there is no shell to continue us.
        with_default_action(Signal::TSTP, || match was_typed {
            true => process::kill_current_process_group(Signal::TSTP),
            false => process::kill_process(process::getpid(), Signal::TSTP),
        })?;
        self.relay.resume();
        self.send(&ToInit::Signal(Signal::CONT.as_raw(), Scope::Group));
        Ok(())
    }

    /// A failure is ignored: if init is gone, the next `receive` reports that.
    fn send(&self, message: &ToInit) {
        let _ = self.channel.send(message, &[]);
    }
}

/// If init has failed and closed its socket, its last message says why. That message is read later,
/// so the closed socket is not an error here.
fn ignore_closed(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| if Channel::is_closed(&error) { Ok(()) } else { Err(error) })
}

/// The input and the output of a captured command.
fn capture_files() -> io::Result<(File, File)> {
    Ok((File::open("/dev/null")?, memfd_create("output", MemfdFlags::CLOEXEC)?.into()))
}
