//! Reads and writes files and directories.

use std::ffi::CString;
use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Access, AtFlags, Dir, Mode, OFlags, access, chmodat, open, openat, unlinkat};
use rustix::io::Errno;

use crate::error::{Context, Result};

/// A directory's entries, sorted. The list is empty if the directory cannot be read.
pub fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The value in a one-line file, such as those of sysfs.
pub fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The path of cudabox's executable. The first answer is kept, because the kernel's answer changes
/// if the file is replaced.
pub fn own_program() -> Result<PathBuf> {
    static PATH: OnceLock<Result<PathBuf>> = OnceLock::new();
    let find = || std::env::current_exe().context("cannot find cudabox's own executable");
    PATH.get_or_init(find).clone()
}

/// The last component of a path, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Writes a file atomically. An existing file keeps its mode, and a symbolic link stays a link.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut path = path.to_owned();
        if path.symlink_metadata().is_ok() {
            path = path.canonicalize()?;
            access(&path, Access::WRITE_OK)?;
        }
        let directory = path.parent().unwrap_or(&path);
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        let permissions = path.metadata().map(|old| old.permissions());
        fs::set_permissions(&file, permissions.unwrap_or(fs::Permissions::from_mode(mode)))?;
        Ok(file.persist(&path).map(drop)?)
    };
    write().context(format!("cannot write {}", path.display())).map_err(|error| {
        error
            .hint("check that you may write it and its directory, and that it is not a broken link")
    })
}

/// Removes a file or a directory tree. Unlike `fs::remove_dir_all`, this makes read-only
/// directories writable first. It also works at any depth, with only one directory open at a time.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    if fs::remove_dir(path).is_ok() {
        return Ok(());
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    let mut directory = open(path, flags, Mode::empty())?;
    let mut entered = Vec::new();
    loop {
        if let Some(name) = remove_until_subdirectory(&directory)? {
            // An empty directory can be removed even if it belongs to another user.
            if unlinkat(&directory, &name, AtFlags::REMOVEDIR).is_err() {
                chmodat(&directory, &name, Mode::RWXU, AtFlags::empty())?;
                directory = openat(&directory, &name, flags, Mode::empty())?;
                entered.push(name);
            }
        } else if let Some(name) = entered.pop() {
            directory = openat(&directory, "..", flags, Mode::empty())?;
            unlinkat(&directory, &name, AtFlags::REMOVEDIR)?;
        } else {
            return fs::remove_dir(path);
        }
    }
}

/// Removes a directory's files until it meets a subdirectory, and returns the subdirectory's name.
fn remove_until_subdirectory(directory: &OwnedFd) -> io::Result<Option<CString>> {
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_owned();
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        match unlinkat(directory, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => return Ok(Some(name)),
            removed => removed?,
        }
    }
    Ok(None)
}

/// The memory of a process, or of one of its threads, opened for reading.
pub fn process_memory(pid: impl std::fmt::Display) -> Option<fs::File> {
    fs::File::open(format!("/proc/{pid}/mem")).ok()
}

/// One field of `/proc/PID/status`.
pub fn process_status(pid: impl std::fmt::Display, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| {
        let value = line.strip_prefix(field)?.strip_prefix(':')?;
        Some(value.trim().to_owned())
    })
}
