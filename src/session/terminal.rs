//! Joins the user's terminal to the box's pty, and always gives it back as it was.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, read, write};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

use super::typing::Typing;
use crate::sys::poll::{Interest, wait};

/// A shell gives no sign when it brings a running job to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// The standard streams that become the box's pty. The others reach the command as they are.
///
/// A relay reads every key, so in a pipeline it would rob a pager or a password prompt. There
/// the command gets the user's terminal itself, unless it is what the user will be typing at.
pub fn streams_to_relay(interactive: bool) -> Vec<RawFd> {
    let in_pipeline = fstat(stdout()).is_ok_and(|file| {
        matches!(FileType::from_raw_mode(file.st_mode), FileType::Fifo | FileType::Socket)
    });
    if !isatty(stdin()) || (in_pipeline && !interactive) {
        return Vec::new();
    }
    let device = |stream| fstat(stream).ok().map(|file| file.st_rdev);
    let streams = (0..).zip([stdin(), stdout(), stderr()]);
    streams.filter(|&(_, stream)| device(stream) == device(stdin())).map(|(it, _)| it).collect()
}

/// The terminal, if its modes are the ones meant for us. In the background they are the shell's.
pub fn as_model() -> Option<BorrowedFd<'static>> {
    is_foreground().then(stdin)
}

fn is_foreground() -> bool {
    // A terminal that does not control us has no background.
    tcgetpgrp(stdin()).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

/// A terminal that is found so is another relay's, which may restore it before this one ends.
fn is_raw(modes: &Termios) -> bool {
    !modes.local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG)
}

/// Does nothing unless it has a pty.
pub struct Relay {
    master: Option<OwnedFd>,
    screen: BorrowedFd<'static>,
    /// Another program, such as `tee`, also writes to the terminal.
    shares_screen: bool,
    /// The modes to restore, while the terminal is raw.
    saved: Option<Termios>,
    /// Keys that the pty has had no room for yet.
    backlog: Vec<u8>,
    /// Whether the terminal is the one that controls cudabox, and can bring it to the foreground.
    is_controlling: bool,
    /// It has gone while cudabox was in the background, as after `disown` and a logout.
    is_detached: bool,
    pub typing: Option<Typing>,
    /// Whether Ctrl-C has gone to the box, and so to nothing outside it.
    pub took_interrupt: bool,
}

impl Default for Relay {
    fn default() -> Self {
        Self {
            master: None,
            screen: stdin(),
            shares_screen: false,
            saved: None,
            backlog: vec![],
            is_controlling: false,
            is_detached: false,
            typing: None,
            took_interrupt: false,
        }
    }
}

impl Relay {
    pub fn new(master: Option<OwnedFd>, streams: &[RawFd]) -> io::Result<Self> {
        master.iter().try_for_each(|master| rustix::io::ioctl_fionbio(master, true))?;
        let mut relay = Self::default();
        relay.master = master;
        relay.is_controlling = tcgetpgrp(stdin()).is_ok();
        relay.shares_screen = !streams.contains(&1);
        // Standard input may be open only for reading.
        relay.screen = match streams.last() {
            Some(2) => stderr(),
            Some(1) => stdout(),
            _ => stdin(),
        };
        relay.resume();
        Ok(relay)
    }

    pub fn is_open(&self) -> bool {
        self.master.is_some()
    }

    /// Keys from the user, output from the box, and room in the box for more keys.
    pub fn interests(&self) -> [Interest<'_>; 3] {
        let master = self.master.as_ref().map(AsFd::as_fd);
        let listening = self.saved.is_some() && self.backlog.is_empty();
        [
            listening.then(|| (stdin(), PollFlags::IN)),
            master.map(|master| (master, PollFlags::IN)),
            master.filter(|_| !self.backlog.is_empty()).map(|master| (master, PollFlags::OUT)),
        ]
    }

    pub fn timeout(&self) -> Option<Duration> {
        (self.is_open() && self.saved.is_none() && !self.is_detached).then_some(FOREGROUND_CHECK)
    }

    /// Moves whatever is ready.
    pub fn pump(&mut self, keys: bool, output: bool) {
        if output {
            self.show_output();
        }
        if self.saved.is_none() || (keys && !is_foreground()) {
            self.resume();
        } else if keys {
            let mut chunk = [0; 4096];
            match read(stdin(), &mut chunk) {
                Ok(0) | Err(Errno::IO) => self.hang_up(),
                Ok(count) => self.take_keys(&chunk[..count]),
                Err(_) => {}
            }
        }
        if let Some(master) = self.master.as_ref().filter(|_| !self.backlog.is_empty()) {
            self.backlog.drain(..write(master, &self.backlog).unwrap_or(0));
        }
    }

    fn take_keys(&mut self, keys: &[u8]) {
        let interrupt = self.saved.as_ref().map(|it| it.special_codes[SpecialCodeIndex::VINTR]);
        self.took_interrupt |= interrupt.is_some_and(|key| keys.contains(&key));
        match &mut self.typing {
            Some(typing) => typing.pass(keys, &mut self.backlog),
            None => self.backlog.extend(keys),
        }
    }

    /// True if there may be more.
    fn show_output(&mut self) -> bool {
        let mut chunk = [0; 16384];
        let Some(Ok(count @ 1..)) = self.master.as_ref().map(|master| read(master, &mut chunk))
        else {
            return false;
        };
        let mut rest = &chunk[..count];
        while !rest.is_empty() {
            match write(self.screen, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::AGAIN | Errno::INTR) => {
                    drop(wait([Some((self.screen, PollFlags::OUT))], None));
                }
                Err(_) => break,
            }
        }
        true
    }

    /// Takes the terminal, if it is ours to take.
    pub fn resume(&mut self) {
        self.is_detached |=
            self.is_controlling && self.saved.is_none() && tcgetpgrp(stdin()).is_err();
        if !self.is_open() || self.is_detached || !is_foreground() {
            self.saved = None;
            return;
        }
        let Some(modes) = self.saved.clone().or_else(|| tcgetattr(stdin()).ok()) else {
            return self.hang_up();
        };
        let mut raw = modes.clone();
        raw.make_raw();
        if self.shares_screen {
            raw.output_modes = modes.output_modes;
        }
        if !is_raw(&modes) {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &raw);
        }
        self.saved = Some(modes);
        self.resize();
    }

    pub fn resize(&self) {
        if let (Some(master), Ok(size)) = (&self.master, tcgetwinsize(stdin())) {
            let _ = tcsetwinsize(master, size);
        }
    }

    /// Shows the box's last words, and restores the terminal's modes.
    pub fn release(&mut self) {
        // Bounded, since a stopped command's children may go on writing.
        for _ in 0..256 {
            if !self.show_output() {
                break;
            }
        }
        if let Some(modes) = self.saved.take().filter(|modes| is_foreground() && !is_raw(modes)) {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &modes);
        }
    }

    /// The user's terminal is gone, and closing the master tells the box the same.
    fn hang_up(&mut self) {
        self.master = None;
        self.saved = None;
        self.backlog.clear();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release();
    }
}
