//! Opens pseudo-terminals (ptys).

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{
    LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

pub struct Pty {
    pub slave: OwnedFd,
    /// The slave's path.
    pub path: PathBuf,
    /// The user's terminal, and its modes from before the session.
    user_terminal: Option<(OwnedFd, Termios)>,
}

impl Pty {
    /// Returns a new pty and its master.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        let path = PathBuf::from(&*ptsname(&master, Vec::new())?.to_string_lossy());
        let slave = open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        Ok((Self { slave, path, user_terminal: None }, master))
    }

    /// Opens a pty with the modes and size of the user's terminal, as the controlling terminal.
    pub fn open_controlling(user_terminal: Option<OwnedFd>) -> io::Result<(Self, OwnedFd)> {
        let (mut pty, master) = Self::open()?;
        rustix::process::ioctl_tiocsctty(&pty.slave)?;
        if let Some(terminal) = user_terminal {
            let modes = tcgetattr(&terminal)?;
            tcsetattr(&pty.slave, OptionalActions::Now, &modes)?;
            tcsetwinsize(&pty.slave, tcgetwinsize(&terminal)?)?;
            pty.user_terminal = Some((terminal, modes));
        }
        Ok((pty, master))
    }

    /// Takes the user's terminal out of raw mode after cudabox was killed. Raw mode turns `ISIG`
    /// off. If `ISIG` is on again, the user's shell has already set its own modes, so nothing is
    /// changed.
    pub fn restore_user_terminal(&self) {
        if let Some((terminal, modes)) = &self.user_terminal
            && tcgetattr(terminal).is_ok_and(|now| !now.local_modes.contains(LocalModes::ISIG))
        {
            let _ = tcsetattr(terminal, OptionalActions::Now, modes);
        }
    }
}
