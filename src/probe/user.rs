//! Who is running cudabox, and where their files belong.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use rustix::process::Gid;

use super::libraries::Environment;
use crate::error::{Context, Error, Result};

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A login name, or the numeric ID if the user database has no name for it.
pub fn name_of(uid: u32) -> String {
    uzers::get_user_by_uid(uid)
        .map_or_else(|| uid.to_string(), |it| it.name().display().to_string())
}

/// The user's name as most programs find it: from the environment, or else the user database.
pub fn login_name(environment: &Environment) -> String {
    let names = ["LOGNAME", "USER", "LNAME", "USERNAME"].map(OsStr::new);
    let name = names.into_iter().filter_map(|it| environment.get(it)).find(|it| !it.is_empty());
    name.map_or_else(|| name_of(uid()), |name| name.display().to_string())
}

pub fn group_name(gid: Gid) -> String {
    let gid = gid.as_raw();
    uzers::get_group_by_gid(gid)
        .map_or_else(|| gid.to_string(), |it| it.name().display().to_string())
}

/// The groups that the user has besides their primary one.
pub fn extra_groups() -> Vec<Gid> {
    let mut groups = rustix::process::getgroups().unwrap_or_default();
    groups.retain(|&group| group != rustix::process::getegid());
    groups
}

pub fn working_directory() -> Result<PathBuf> {
    let cwd = std::env::current_dir().context("cannot find the working directory");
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
        Error::new("cannot find a place for cudabox's cache: you have no home directory")
            .hint("set XDG_CACHE_HOME to a directory that you can write")
    })?;
    Ok(cache.join("cudabox"))
}

/// Each machine has its own state directory, because several machines may share a home directory.
pub fn state_dir() -> Option<PathBuf> {
    let machine = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    let state = dirs::state_dir().filter(|dir| dir.is_absolute())?;
    Some(state.join("cudabox").join(machine))
}
