//! What `/proc` says about a process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Gid, Pid};

use super::user;
use crate::error::Error;

/// The program's bare name, from the title that NVML gave or else from `/proc`.
pub fn name(pid: u32, title: Option<&str>) -> Option<String> {
    title.and_then(program_of).or_else(|| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        Some(name.trim_end().to_owned())
    })
}

/// A title can go on with arguments, which are their owner's business. An installed Python
/// script, as some compositors are, goes by its own name.
fn program_of(title: &str) -> Option<String> {
    let bare = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let mut words = title.split_whitespace();
    let program = bare(words.next()?);
    let script = words.find(|word| !word.starts_with('-')).filter(|word| {
        program.starts_with("python")
            && Path::new(word).parent().is_some_and(|it| it.ends_with("bin"))
    });
    Some(script.map_or(program, bare)).filter(|name| !name.is_empty())
}

pub fn owner(pid: u32) -> Option<String> {
    let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    Some(user::name_of(uid))
}

/// One field of `/proc/PID/status`.
pub fn status(pid: Pid, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| {
        let value = line.strip_prefix(field)?.strip_prefix(':')?;
        Some(value.trim().to_owned())
    })
}

pub fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |&pid: &Pid| Pid::from_raw(status(pid, "PPid")?.parse().ok()?);
    std::iter::successors(parent(&pid), parent)
}

/// A process's supplementary groups, numbered as we see them even if it is in a user namespace.
pub fn groups(pid: Pid) -> Option<Vec<Gid>> {
    let groups = status(pid, "Groups")?;
    let groups = groups.split_whitespace().filter_map(|gid| gid.parse().ok());
    Some(groups.map(Gid::from_raw).collect())
}

/// The link that tells one PID namespace from another.
pub fn pid_namespace(pid: impl std::fmt::Display) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

/// The number that a process has in that namespace, if it lives there.
pub fn in_namespace(pid: u32, namespace: &Option<PathBuf>) -> Option<u32> {
    pid_namespace(pid).filter(|own| Some(own) == namespace.as_ref())?;
    let numbers = status(Pid::from_raw(pid.try_into().ok()?)?, "NSpid")?;
    numbers.split_whitespace().last()?.parse().ok()
}

/// Every process that `/proc` lets us see.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Whom the kernel's Yama module lets a debugger trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yama {
    Open,
    /// Its own descendants, and processes that ask for it.
    Descendants,
    /// Nothing, without a capability that no box has.
    Closed(u8),
}

pub fn yama() -> Yama {
    match crate::sys::fs::read_line("/proc/sys/kernel/yama/ptrace_scope")
        .and_then(|it| it.parse().ok())
    {
        None | Some(0) => Yama::Open,
        Some(1) => Yama::Descendants,
        Some(scope) => Yama::Closed(scope),
    }
}

impl Yama {
    pub fn explain(self) -> Error {
        let (scope, effect) = match self {
            Self::Open => return Error::new("the process has asked not to be traced"),
            Self::Descendants => (1, "attaching to any process but a session's own command"),
            Self::Closed(scope) => (scope, "all debugging"),
        };
        let reboot = if scope > 2 { ", in /etc/sysctl.d and then reboot" } else { "" };
        Error::new(format!("Yama forbids {effect} (kernel.yama.ptrace_scope is {scope})"))
            .hint(format!("an administrator can set kernel.yama.ptrace_scope=0{reboot}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_yields_the_program_and_never_its_arguments() {
        let title = "/opt/chrome/chrome --type=gpu --token=/secret/abc";
        assert_eq!(program_of(title).as_deref(), Some("chrome"));
        assert_eq!(program_of("python3 /home/a/secret.py").as_deref(), Some("python3"));
        assert_eq!(program_of("python3 -sP /usr/bin/qtile start").as_deref(), Some("qtile"));
        assert_eq!(program_of(""), None);
    }
}
