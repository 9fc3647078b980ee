//! A real pty, typed at as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

use super::{TIMEOUT, eventually};

pub const CTRL_C: &str = "\x03";
pub const PROMPT: &str = "(cuda-gdb) ";

pub struct Terminal {
    pub master: File,
    pub child: Child,
    slave: File,
    modes_before: String,
    /// What has been shown and not yet matched.
    unread: String,
}

/// A pty's master and slave.
pub fn open() -> (File, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags).unwrap());
    unlockpt(&master).unwrap();
    let slave = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
    resize(&master, 80, 24);
    (master, slave)
}

impl Terminal {
    /// Starts a command as the leader of a new 80 by 24 terminal.
    pub fn start(command: &mut Command) -> Self {
        let (master, slave) = open();
        let modes_before = modes(&slave);
        let stream = || slave.try_clone().unwrap();
        command.stdin(stream()).stdout(stream()).stderr(stream()).env("TERM", "xterm");
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            });
        }
        let child = command.spawn().unwrap();
        Self { master, child, slave, modes_before, unread: String::new() }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(line).press("\r")
    }

    /// Reads until `text` is shown, and returns what came before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let deadline = Instant::now() + TIMEOUT / 2;
        loop {
            if let Some((before, after)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            assert!(Instant::now() < deadline, "no {text:?} in:\n{}", self.unread);
            self.read_some();
        }
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    fn read_some(&mut self) {
        let moment = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        if poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&moment)) == Ok(1) {
            let mut chunk = [0; 4096];
            let count = self.master.read(&mut chunk).unwrap();
            self.unread += &String::from_utf8_lossy(&chunk[..count]);
        }
    }

    pub fn is_raw(&self) -> bool {
        modes(&self.slave) != self.modes_before
    }

    /// Closes the terminal, as closing its window does, and waits for the command to end.
    pub fn hang_up(self) {
        let Self { master, mut child, .. } = self;
        drop(master);
        eventually("the command ends", || child.try_wait().unwrap().is_some());
    }

    /// Kills the command with SIGKILL.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.ends_with(None);
    }

    /// Waits for the command to end, and for the terminal's modes to be restored. Returns its exit
    /// status, or `None` if a signal ended it.
    #[track_caller]
    pub fn ends(&mut self) -> Option<i32> {
        eventually("the command ends", || {
            self.read_some();
            self.child.try_wait().unwrap().is_some()
        });
        eventually("the terminal is restored", || modes(&self.slave) == self.modes_before);
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub fn ends_with(&mut self, status: Option<i32>) {
        assert_eq!(self.ends(), status, "{}", self.unread);
    }
}

pub fn resize(master: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn modes(terminal: &File) -> String {
    format!("{:?}", tcgetattr(terminal).unwrap())
}
