//! The box's own terminal.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{
    LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

pub struct Pty {
    pub slave: OwnedFd,
    /// The user's terminal, and its modes from before the session.
    users: Option<(OwnedFd, Termios)>,
}

impl Pty {
    /// Makes a pty like the user's and takes it as the controlling terminal. Returns its master.
    pub fn open(users: Option<OwnedFd>) -> io::Result<(Self, OwnedFd)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        rustix::process::ioctl_tiocsctty(&slave)?;
        let mut pty = Self { slave, users: None };
        if let Some(terminal) = users {
            let modes = tcgetattr(&terminal)?;
            tcsetattr(&pty.slave, OptionalActions::Now, &modes)?;
            tcsetwinsize(&pty.slave, tcgetwinsize(&terminal)?)?;
            pty.users = Some((terminal, modes));
        }
        Ok((pty, master))
    }

    /// Does what a killed cudabox could not, unless the user's shell has been quicker: a line
    /// editor keeps the signal keys on, and raw mode does not.
    pub fn rescue_users_terminal(&self) {
        if let Some((terminal, modes)) = &self.users
            && tcgetattr(terminal).is_ok_and(|now| !now.local_modes.contains(LocalModes::ISIG))
        {
            let _ = tcsetattr(terminal, OptionalActions::Now, modes);
        }
    }
}
