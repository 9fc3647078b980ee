//! Connects the user's terminal to the box's pty, and restores the terminal's modes afterwards.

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

use crate::plan::{InputRewriter, Streams};
use crate::sys::job_control::is_in_foreground;
use crate::sys::poll::{Interest, wait};

/// A shell sends no signal when it brings a running job to the foreground, so cudabox checks for
/// that at this interval.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// How many bytes of the line that is being typed are shown to an [`InputRewriter`].
const MAX_TYPED_LINE: usize = 100;

/// The standard streams that become the box's pty. The others reach the command unchanged.
///
/// A relay reads every key, so in a pipeline it would take keys from a pager or a password prompt.
/// So in a pipeline the command gets no pty, unless the command is interactive.
pub fn streams_to_relay(streams: Streams) -> Vec<RawFd> {
    let in_pipeline = fstat(stdout()).is_ok_and(|file| {
        matches!(FileType::from_raw_mode(file.st_mode), FileType::Fifo | FileType::Socket)
    });
    if streams.is_captured || !isatty(stdin()) || (in_pipeline && !streams.is_interactive) {
        return Vec::new();
    }
    let device = |stream| fstat(stream).ok().map(|file| file.st_rdev);
    let numbered = (0..).zip([stdin(), stdout(), stderr()]);
    numbered.filter(|&(_, stream)| device(stream) == device(stdin())).map(|(it, _)| it).collect()
}

/// The terminal whose modes the box's pty should copy. `None` if cudabox is in the background,
/// because the terminal then has the modes of the shell's prompt.
pub fn to_copy() -> Option<BorrowedFd<'static>> {
    is_foreground().then(stdin)
}

fn is_foreground() -> bool {
    // Job control applies only to our controlling terminal. On any other terminal, we count as
    // being in the foreground.
    is_in_foreground(stdin()) != Some(false)
}

/// A terminal that is already raw belongs to another relay, so this relay does not change its
/// modes.
fn is_raw(modes: &Termios) -> bool {
    !modes.local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG)
}

/// Copies keys to the box's pty, and the pty's output to the screen. A default `Relay` has no pty,
/// and does nothing.
pub struct Relay {
    master: Option<OwnedFd>,
    screen: BorrowedFd<'static>,
    /// Another program, such as `tee`, also writes to the terminal.
    shares_screen: bool,
    /// The modes to restore, while the terminal is raw.
    saved: Option<Termios>,
    /// Keys that have not fitted into the pty yet.
    backlog: Vec<u8>,
    /// Whether this is cudabox's controlling terminal, on which job control applies.
    is_controlling: bool,
    /// The terminal closed while cudabox was in the background, as after `disown` and a logout.
    is_detached: bool,
    /// The terminal closed while cudabox was in the foreground, and init has not been told yet.
    has_hung_up: bool,
    input_rewriter: Option<InputRewriter>,
    typed_line: Vec<u8>,
    has_passed_interrupt_key: bool,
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
            has_hung_up: false,
            input_rewriter: None,
            typed_line: Vec::new(),
            has_passed_interrupt_key: false,
        }
    }
}

impl Relay {
    /// `master` must be non-blocking. `streams` is the result of [`streams_to_relay`].
    pub fn new(
        master: Option<OwnedFd>,
        streams: &[RawFd],
        input_rewriter: Option<InputRewriter>,
    ) -> Self {
        let mut relay = Self::default();
        relay.input_rewriter = input_rewriter;
        relay.master = master;
        relay.is_controlling = tcgetpgrp(stdin()).is_ok();
        relay.shares_screen = !streams.contains(&1);
        // Prefer an output stream, because standard input may be open only for reading.
        relay.screen = match streams.last() {
            Some(2) => stderr(),
            Some(1) => stdout(),
            _ => stdin(),
        };
        relay.resume();
        relay
    }

    /// Whether the user has typed Ctrl-C. Only the box's processes got a signal from that.
    pub fn has_passed_interrupt_key(&self) -> bool {
        self.has_passed_interrupt_key
    }

    /// Returns true only once: after the user's terminal has closed.
    pub fn take_hang_up(&mut self) -> bool {
        std::mem::take(&mut self.has_hung_up)
    }

    pub fn is_open(&self) -> bool {
        self.master.is_some()
    }

    /// What to wait for: keys from the user, output from the box, and room in the box for more
    /// keys.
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

    /// Copies whatever is ready. The arguments are the results for the first two interests.
    pub fn transfer(&mut self, keys: bool, output: bool) {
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
        self.has_passed_interrupt_key |= interrupt.is_some_and(|key| keys.contains(&key));
        for &key in keys {
            self.backlog
                .extend(self.input_rewriter.into_iter().flat_map(|it| it(&self.typed_line, key)));
            self.backlog.push(key);
            if key.is_ascii_control() || self.typed_line.len() > MAX_TYPED_LINE {
                self.typed_line.clear();
            }
            self.typed_line.push(key);
        }
    }

    /// Copies one chunk of output. Returns true if there may be more.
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

    /// Puts the terminal in raw mode, if cudabox is in the foreground.
    pub fn resume(&mut self) {
        // `tcgetpgrp` fails once the controlling terminal has closed.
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

    /// Shows the box's remaining output, and restores the terminal's modes.
    pub fn release(&mut self) {
        // The loop is bounded, because a suspended command's children may keep writing.
        for _ in 0..256 {
            if !self.show_output() {
                break;
            }
        }
        if let Some(modes) = self.saved.take().filter(|modes| is_foreground() && !is_raw(modes)) {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &modes);
        }
    }

    /// The user's terminal has closed. Closing the master hangs up the box's pty in the same way.
    fn hang_up(&mut self) {
        self.has_hung_up = true;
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
