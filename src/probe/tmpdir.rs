//! The directory that the user's `TMPDIR` names.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Gid;

use super::tmp::{self, TMP};
use super::{storage, user};
use crate::error::Error;

/// The user's `TMPDIR`. Its paths are real paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum UserTmpdir {
    /// `TMPDIR` is not set, or it is `/tmp`.
    #[default]
    Default,
    /// It belongs to the user, others cannot write in it, and programs can run from it.
    Own(PathBuf),
    /// Programs can run from it, but other users may have left cuda-gdb's files in it.
    Shared(PathBuf),
    /// Programs cannot run from it, so cuda-gdb would hang if it used this directory.
    NoExec(PathBuf),
    /// Nothing can be written there, for this reason.
    Unusable(String),
}

impl UserTmpdir {
    pub fn probe(path: Option<&Path>) -> Self {
        let classify = |path: &Path| -> io::Result<Self> {
            let path = path.canonicalize()?;
            if path == tmp::real() {
                return Ok(Self::Default);
            }
            let is_own = is_writable_only_by_user(&path.metadata()?);
            Ok(match storage::writable(&path)?.executable {
                false => Self::NoExec(path),
                true if is_own => Self::Own(path),
                true => Self::Shared(path),
            })
        };
        path.map_or(Ok(Self::Default), classify).unwrap_or_else(|error| {
            Self::Unusable(Error::new("it cannot be used").caused_by(&error).summary())
        })
    }

    /// Where programs put their temporary files outside a box.
    pub fn directory(&self) -> &Path {
        match self {
            Self::Default | Self::Unusable(_) => TMP.as_ref(),
            Self::Own(path) | Self::Shared(path) | Self::NoExec(path) => path,
        }
    }
}

/// Write access for the group is accepted if the group has the user's name. Many systems give each
/// user such a private group, and let that group write to new directories.
fn is_writable_only_by_user(directory: &Metadata) -> bool {
    let is_own_group =
        || user::group_name(Gid::from_raw(directory.gid())) == user::name_of(user::uid());
    directory.uid() == user::uid()
        && directory.mode() & 0o002 == 0
        && (directory.mode() & 0o020 == 0 || is_own_group())
}
