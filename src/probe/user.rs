//! Who is running cudabox, and where their files belong.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use nix::unistd;
use rustix::process::Gid;

use super::libraries::Environment;
use crate::error::{Context, Error, Result};

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A login name, or the number where the user database has none.
pub fn name_of(uid: u32) -> String {
    let user = unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn group_name(gid: Gid) -> String {
    let group = unistd::Group::from_gid(gid.as_raw().into()).ok().flatten();
    group.map_or_else(|| gid.as_raw().to_string(), |group| group.name)
}

/// The groups that the user has besides their primary one.
pub fn extra_groups() -> Vec<Gid> {
    let mut groups = rustix::process::getgroups().unwrap_or_default();
    groups.retain(|&group| group != rustix::process::getegid());
    groups
}

pub fn working_directory() -> Result<PathBuf> {
    let cwd = std::env::current_dir().context("cannot tell the working directory");
    cwd.map_err(|error| error.hint("it may have been removed: cd to one that exists"))
}

pub fn shell(environment: &Environment) -> OsString {
    let named = environment.get(OsStr::new("SHELL")).filter(|shell| !shell.is_empty());
    named.cloned().unwrap_or_else(|| "/bin/sh".into())
}

pub fn config_file() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("cudabox/config.yaml"))
}

/// How to name the user's configuration file in a hint.
pub fn config_file_name() -> String {
    let file = config_file().unwrap_or_else(|| "~/.config/cudabox/config.yaml".into());
    file.display().to_string()
}

pub fn cache_dir() -> Result<PathBuf> {
    let cache = dirs::cache_dir().filter(|dir| dir.is_absolute()).ok_or_else(|| {
        Error::new("cannot tell where your cache belongs: you have no home directory")
            .hint("set XDG_CACHE_HOME to a directory that you can write")
    })?;
    Ok(cache.join("cudabox"))
}

/// One for each machine, since a home directory may be shared between several.
pub fn state_dir() -> Option<PathBuf> {
    let machine = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    let state = dirs::state_dir().filter(|dir| dir.is_absolute())?;
    Some(state.join("cudabox").join(machine))
}
