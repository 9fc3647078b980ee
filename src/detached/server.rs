//! The main loop of a detached session's server.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::{read, write};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use rustix::termios::{Winsize, tcsetwinsize};

use super::client::DETACH_KEY;
use super::console::{Console, Update};
use super::log::Log;
use super::protocol::{Release, Request, Size, VERSION};
use super::senders::Senders;
use super::{DetachOptions, Directory};
use crate::lease::{IdleNotice, close_connections};
use crate::protocol::{Channel, Hello};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{Signals, shell_status};
use crate::text::duration;
use crate::ui;

/// A client that has not read or written for this long is dropped, as after a lost connection.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the worker has to end after SIGTERM. If it is killed, its init ends the box.
const END_GRACE: Duration = Duration::from_secs(10);
/// The same for a worker that has attached to a job. It is longer than init's own limits on detaching.
const ATTACHED_END_GRACE: Duration = Duration::from_secs(180);

/// A client of `resume`.
struct Terminal {
    channel: Channel,
    /// Carries keys and output.
    stream: UnixStream,
}

/// What the server has when it starts.
pub struct Resources {
    pub worker: Pid,
    /// The master of the worker's pty. It does not block.
    pub master: OwnedFd,
    pub directory: Directory,
    pub log: Log,
    pub clients: UnixListener,
    /// Lists the session in `ps`, if the worker does not do that.
    pub announcement: Option<UnixListener>,
    /// Leads to the process that the user has started. It is closed once the debugger is ready.
    pub caller: Option<UnixStream>,
    pub signals: Signals,
}

pub struct Server {
    resources: Resources,
    options: DetachOptions,
    console: Console,
    senders: Senders,
    terminal: Option<Terminal>,
    idle_notice: IdleNotice,
    last_activity: Instant,
    /// Once the worker has been told to end: the reason, and when it will be killed.
    ending: Option<(String, Option<Instant>)>,
}

impl Server {
    pub fn new(resources: Resources, options: DetachOptions, token: &str) -> Self {
        Self {
            resources,
            idle_notice: IdleNotice::new(options.info.id),
            options,
            console: Console::new(token),
            senders: Senders::default(),
            terminal: None,
            last_activity: Instant::now(),
            ending: None,
        }
    }

    /// Returns the worker's exit status.
    pub fn run(mut self) -> io::Result<u8> {
        let status = loop {
            if let Some(status) = self.step()? {
                break status;
            }
        };
        while self.read_output() {}
        let Resources { directory, caller, .. } = self.resources;
        match (caller, self.ending) {
            // The caller has shown the whole output.
            (Some(_), _) => directory.remove(),
            (None, Some((reason, _))) => directory.set_ending(&reason),
            (None, None) => directory.set_ending(&format!("ended with status {status}")),
        }
        self.senders.end_all(status);
        release(self.terminal, Release::SessionEnded(status));
        Ok(status)
    }

    /// Waits for anything to happen, and deals with it. Returns the worker's status if it has ended.
    fn step(&mut self) -> io::Result<Option<u8>> {
        self.senders.advance(&mut self.console);
        let deadline =
            [self.senders.next_deadline(), self.check_timers()].into_iter().flatten().min();
        let Resources { master, clients, announcement, caller, signals, .. } = &self.resources;
        // The worker passes a signal to its group on to cuda-gdb's group.
        if std::mem::take(&mut self.console.wants_sigint) {
            let _ = kill_process_group(self.resources.worker, Signal::INT);
        }
        let input = &mut self.console.input;
        if !input.is_empty() {
            input.drain(..write(master, input).unwrap_or(0));
        }
        let terminal = self.terminal.as_ref();
        let interests = [
            readable(master),
            terminal.filter(|_| self.console.takes_keys()).and_then(|it| readable(&it.stream)),
            terminal.and_then(|it| readable(&it.channel)),
            readable(clients),
            caller.as_ref().and_then(readable),
            readable(signals),
            announcement.as_ref().and_then(readable),
            self.idle_notice.interest(),
            (!self.console.input.is_empty()).then(|| (master.as_fd(), PollFlags::OUT)),
        ];
        let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let [output, keys, size, client, caller_left, signal, ps, idle_ps, _] =
            wait(interests, timeout)?;

        announcement.iter().filter(|_| ps).for_each(close_connections);
        idle_ps.then(|| self.idle_notice.close_connections());
        output.then(|| self.read_output());
        keys.then(|| self.read_keys());
        size.then(|| self.read_size());
        // A client that fails gets its connection closed.
        let _ = client.then(|| self.accept());
        if caller_left && self.resources.caller.take().is_some() {
            self.end("was interrupted while it started".into());
        }
        if signal && self.resources.signals.take().iter().any(|&it| it != Signal::CHILD) {
            self.end("was stopped".into());
        }
        let ended =
            if signal { waitpid(Some(self.resources.worker), WaitOptions::NOHANG)? } else { None };
        Ok(ended.map(|(_, status)| shell_status(ExitStatus::from_raw(status.as_raw()))))
    }

    /// Ends a session that has been idle for too long. Returns when to call this again.
    fn check_timers(&mut self) -> Option<Instant> {
        let is_idle = self.resources.caller.is_none()
            && !self.console.is_running()
            && self.senders.is_empty();
        self.idle_notice.update(is_idle.then(|| self.last_activity.elapsed()));
        let limit = self.options.idle_timeout;
        let idle_end = self.last_activity.checked_add(limit).filter(|_| is_idle);
        if idle_end.is_some_and(|time| time <= Instant::now()) {
            self.end(format!("ended after {} with no command", duration(limit)));
        }
        let Some((_, kill_time)) = &mut self.ending else { return idle_end };
        if kill_time.take_if(|time| *time <= Instant::now()).is_some() {
            let _ = kill_process(self.resources.worker, Signal::KILL);
        }
        *kill_time
    }

    fn end(&mut self, reason: String) {
        if self.ending.is_none() {
            let _ = kill_process(self.resources.worker, Signal::TERM);
            let grace = if self.options.has_box { END_GRACE } else { ATTACHED_END_GRACE };
            self.ending = Some((reason, Some(Instant::now() + grace)));
        }
    }

    /// Returns true if there may be more.
    fn read_output(&mut self) -> bool {
        let mut chunk = [0; 16384];
        let Ok(count @ 1..) = read(&self.resources.master, &mut chunk) else { return false };
        for update in self.console.read(&chunk[..count]) {
            match update {
                Update::Text { shown, output } => {
                    let is_seen = self.resources.caller.is_some()
                        || (self.terminal.is_some() && self.senders.is_empty());
                    if !is_seen {
                        self.senders.unread.push(&output);
                    }
                    self.show(&shown);
                }
                Update::Running if !self.options.may_run_at_once => {}
                Update::Running | Update::Prompt => {
                    self.last_activity = Instant::now();
                    self.tell_caller_ready();
                }
            }
        }
        true
    }

    fn show(&mut self, bytes: &[u8]) {
        self.resources.log.append(bytes);
        if self.resources.caller.is_some() {
            ui::relay_terminal_output(bytes);
        }
        self.terminal.take_if(|terminal| terminal.stream.write_all(bytes).is_err());
    }

    fn tell_caller_ready(&mut self) {
        if let Some(mut caller) = self.resources.caller.take() {
            // Whoever reads the caller's standard error must see its end.
            let _ = File::create("/dev/null").map(rustix::stdio::dup2_stderr);
            let _ = caller.write_all(&[1]);
        }
    }

    fn read_keys(&mut self) {
        let mut chunk = [0; 4096];
        let count =
            self.terminal.as_mut().and_then(|it| it.stream.read(&mut chunk).ok()).unwrap_or(0);
        let keys = &chunk[..count];
        let detach_key = keys.iter().position(|&key| key == DETACH_KEY);
        self.console.type_keys(&keys[..detach_key.unwrap_or(count)]);
        self.last_activity = Instant::now();
        if count == 0 || detach_key.is_some() {
            release(self.terminal.take(), Release::Detached);
        }
    }

    fn read_size(&mut self) {
        match self.terminal.as_ref().map(|it| it.channel.receive()) {
            Some(Ok((size, _))) => self.resize(size),
            _ => self.terminal = None,
        }
    }

    fn resize(&self, Size { rows, columns }: Size) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.resources.master, size);
    }

    fn accept(&mut self) -> io::Result<()> {
        let channel = Channel(with_timeouts(self.resources.clients.accept()?.0)?);
        channel.send(&Hello { version: VERSION }, &[])?;
        match channel.receive()? {
            (Request::Send(commands), _) => {
                self.console.has_interrupted &= !commands.interrupts;
                self.senders.add(channel, commands);
            }
            (Request::Resume(size), mut descriptors) => {
                let stream =
                    with_timeouts(descriptors.pop().ok_or(io::ErrorKind::InvalidData)?.into())?;
                release(self.terminal.replace(Terminal { channel, stream }), Release::Replaced);
                self.senders.unread = Default::default();
                self.resize(size);
            }
        }
        self.last_activity = Instant::now();
        Ok(())
    }
}

fn with_timeouts(stream: UnixStream) -> io::Result<UnixStream> {
    stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    stream.set_write_timeout(Some(CLIENT_TIMEOUT)).map(|()| stream)
}

fn release(terminal: Option<Terminal>, reason: Release) {
    let _ = terminal.map(|terminal| terminal.channel.send(&reason, &[]));
}
