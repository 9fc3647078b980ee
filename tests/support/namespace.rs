//! Runs one command with other mounts, or as another user.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change, mount_remount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

#[derive(Clone, Debug)]
pub enum Change {
    /// Shows the first path at the second.
    Bind(PathBuf, PathBuf),
    /// Forbids running programs from a directory.
    NoExec(PathBuf),
    /// Covers a directory with an empty file system of this many KiB.
    Empty(PathBuf, u32),
}

impl Change {
    pub fn apply(&self) -> io::Result<()> {
        Ok(match self {
            Self::Bind(source, target) => mount_bind_recursive(source, target),
            Self::NoExec(path) => mount_bind_recursive(path, path)
                .and_then(|()| mount_remount(path, MountFlags::BIND | MountFlags::NOEXEC, "")),
            Self::Empty(path, kibibytes) => {
                let options = std::ffi::CString::new(format!("size={kibibytes}k"))?;
                mount("tmpfs", path, "tmpfs", MountFlags::empty(), &*options)
            }
        }?)
    }
}

#[derive(Clone, Debug)]
pub struct Identity {
    /// The primary group has the same number.
    pub uid: u32,
    pub groups: Vec<u32>,
}

/// Gives the calling process mounts of its own.
pub fn unshare(others: UnshareFlags) -> io::Result<()> {
    // SAFETY: no caller asks to unshare the descriptor table.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | others) }?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

pub fn run_as(command: &mut Command, changes: Vec<Change>, identity: Option<Identity>) {
    // SAFETY: the child only makes system calls and allocates, which glibc allows after fork.
    unsafe {
        command.pre_exec(move || {
            if !changes.is_empty() {
                unshare(UnshareFlags::empty())?;
                changes.iter().try_for_each(Change::apply)?;
            }
            if let Some(Identity { uid, groups }) = &identity {
                setgroups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
                setgid(Gid::from_raw(*uid))?;
                setuid(Uid::from_raw(*uid))?;
            }
            Ok(())
        });
    }
}
