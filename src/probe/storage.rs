//! What a directory's file system allows, and where to put the store (the private directory that
//! holds the user's sessions and kept files).

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags, access, statfs, statvfs};

use super::user;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub executable: bool,
    pub local: bool,
}

/// The `statfs` types of NFS, SMB (three), Lustre, GPFS, BeeGFS, Ceph, AFS (two), 9p and FUSE.
const REMOTE: [u32; 12] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0x5346_414f,
    0x6b41_4653,
    0x0102_1997,
    0x6573_5546,
];

pub fn nearest_existing(directory: &Path) -> &Path {
    directory.ancestors().find(|it| it.exists()).unwrap_or(directory)
}

/// Describes the file system on which `directory` is, or would be created. Fails if the user
/// cannot write there.
pub fn writable(directory: &Path) -> io::Result<Storage> {
    let existing = nearest_existing(directory);
    if !existing.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    access(existing, Access::WRITE_OK | Access::EXEC_OK)?;
    let volume = statvfs(existing)?;
    let free_blocks = if user::uid() == 0 { volume.f_bfree } else { volume.f_bavail };
    // Some file systems report no sizes at all.
    if free_blocks == 0 && volume.f_blocks > 0 {
        return Err(rustix::io::Errno::NOSPC.into());
    }
    Ok(Storage {
        executable: !volume.f_flag.contains(StatVfsMountFlags::NOEXEC),
        local: !REMOTE.contains(&(statfs(existing)?.f_type as u32)),
    })
}

pub fn free_bytes(directory: &Path) -> u64 {
    statvfs(nearest_existing(directory)).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize))
}

/// The directories that could hold the user's sessions and kept files, best first.
pub fn store_roots() -> Vec<PathBuf> {
    let under = |shared| Some(PathBuf::from(format!("{shared}/cudabox-{}", user::uid())));
    let roots = [under("/var/tmp"), user::state_dir(), under("/tmp")];
    roots.into_iter().flatten().collect()
}

/// Fails unless only the user can use `root`. In a shared directory, another user may have created
/// that name first.
pub fn check_private(root: &Path) -> io::Result<()> {
    let file = root.symlink_metadata()?;
    let problem = if !file.is_dir() {
        "it is not a real directory".to_owned()
    } else if file.uid() != user::uid() {
        format!("it belongs to {}", user::name_of(file.uid()))
    } else if file.mode() & 0o077 != 0 {
        format!("its mode is {:o}, not 700", file.mode() & 0o777)
    } else {
        return Ok(());
    };
    Err(io::Error::other(problem))
}

/// The directory that holds the user's sessions and kept files.
#[derive(Clone, Debug, Default)]
pub struct StoreRoot {
    pub path: PathBuf,
    /// Whether it is local and lets programs run, which cuda-gdb needs of a temporary directory.
    pub suits_debugger: bool,
}

/// The first of [`store_roots`] that suits the debugger, or else the first that is writable.
pub fn store_root() -> Result<StoreRoot> {
    let mut fallback = None;
    let mut refusal = Error::new("there is nowhere to keep the box's /tmp");
    for path in store_roots() {
        let exists = path.symlink_metadata().is_ok();
        let private = if exists { check_private(&path) } else { Ok(()) };
        match private.and_then(|()| writable(&path)) {
            Ok(Storage { executable: true, local: true }) => {
                return Ok(StoreRoot { path, suits_debugger: true });
            }
            Ok(_) => fallback = fallback.or(Some(StoreRoot { path, suits_debugger: false })),
            Err(error) => {
                let why = Error::new(path.display().to_string()).caused_by(&error);
                refusal = refusal.cause(why.summary());
            }
        }
    }
    fallback.ok_or(refusal.hint("free some space, or set XDG_STATE_HOME to a writable directory"))
}
