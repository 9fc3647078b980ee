//! What `/proc` says about a process.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Gid, Pid};

use super::user;
use crate::sys::fs::read_line;
pub use crate::sys::fs::{process_memory as memory, process_status as status};

/// The program's file name, from `title` (the command line that NVML reports) or else from `/proc`.
pub fn name(pid: u32, title: Option<&str>) -> Option<String> {
    title.and_then(program_of).or_else(|| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        Some(name.trim_end().to_owned())
    })
}

/// A title can include arguments, which may be secret and are dropped. For a Python script in a
/// `bin` directory, this gives the script's name, because some compositors are such scripts.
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

/// `None` if no process can have this number.
pub fn id(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

/// The process that a thread belongs to.
pub fn of_thread(thread: Pid) -> Option<Pid> {
    Pid::from_raw(status(thread, "Tgid")?.parse().ok()?)
}

/// The main thread comes first.
pub fn threads(process: Pid) -> Vec<Pid> {
    let names = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    names.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// A process's main thread can end before the others. It then stays as a zombie.
pub fn live_threads(process: Pid) -> Vec<Pid> {
    let is_live = |&thread: &Pid| status(thread, "State").is_some_and(|it| !it.starts_with('Z'));
    threads(process).into_iter().filter(is_live).collect()
}

/// The variables that a process was started with.
pub fn environment(pid: u32) -> Vec<(OsString, OsString)> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    bytes.split(|&byte| byte == 0).filter_map(variable).collect()
}

/// The fields of `/proc/PID/stat` that cudabox uses.
pub struct Stat {
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// Its main thread has exited. Other threads may still hold its memory and its GPU.
    pub is_zombie: bool,
    pub threads: u32,
    /// It was forked and has not executed a program since.
    pub is_fork: bool,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        const PF_FORKNOEXEC: u32 = 0x40;
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The process's name comes first, in parentheses, and may hold any character.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let pid_at = |index: usize| Pid::from_raw(fields.get(index)?.parse::<i32>().ok()?.max(0));
        Some(Self {
            is_zombie: *fields.first()? == "Z",
            parent: pid_at(1),
            group: pid_at(2),
            session: pid_at(3),
            is_fork: fields.get(6)?.parse::<u32>().ok()? & PF_FORKNOEXEC != 0,
            threads: fields.get(17)?.parse().ok()?,
        })
    }
}

/// The children of all of a process's threads.
pub fn children(parent: Pid) -> Vec<Pid> {
    // Some kernels are built without these lists, and then every process must be read.
    if !Path::new("/proc/thread-self/children").exists() {
        let is_child = |&pid: &Pid| Stat::of(pid).is_some_and(|it| it.parent == Some(parent));
        return all().filter(is_child).collect();
    }
    let list_of = |thread| read_line(format!("/proc/{parent}/task/{thread}/children"));
    let lists: Vec<_> = threads(parent).into_iter().filter_map(list_of).collect();
    let numbers = lists.iter().flat_map(|list| list.split_whitespace());
    numbers.filter_map(|number| Pid::from_raw(number.parse().ok()?)).collect()
}

/// Whether a debugger is attached to the process.
pub fn is_traced(pid: Pid) -> bool {
    status(pid, "TracerPid").is_some_and(|tracer| tracer != "0")
}

/// Whether the calling process may attach to `pid`. The kernel makes the same permission check for
/// opening `/proc/PID/mem` as for attaching.
pub fn is_traceable(pid: u32) -> bool {
    memory(pid).is_some()
}

/// Whether the process is another user's, or has forbidden all tracing. Its files are then not ours.
pub fn forbids_tracing(pid: Pid) -> bool {
    !fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|it| it.uid() == super::user::uid())
}

/// Whether we see each program and library that the process has loaded at the same path as it does.
/// That is false if such a file comes from a mount that only the process's box has.
pub fn maps_our_files(pid: u32) -> bool {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let maps = String::from_utf8_lossy(&maps);
    let code =
        maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|it| it.contains('x')));
    let mut paths = code.filter_map(|line| Some(&line[line.find('/')?..]));
    paths.all(|path| identity(path) == identity(&format!("/proc/{pid}/root{path}")))
}

pub fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |&pid: &Pid| Stat::of(pid)?.parent;
    std::iter::successors(parent(&pid), parent)
}

/// A process's supplementary groups, with the IDs that they have in our user namespace.
pub fn groups(pid: Pid) -> Option<Vec<Gid>> {
    let groups = status(pid, "Groups")?;
    let groups = groups.split_whitespace().filter_map(|gid| gid.parse().ok());
    Some(groups.map(Gid::from_raw).collect())
}

/// A value that identifies the process's PID namespace.
pub fn pid_namespace(pid: impl std::fmt::Display) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

/// The ID that a process has inside `namespace`, if the process belongs to it.
pub fn in_namespace(pid: u32, namespace: &Option<PathBuf>) -> Option<u32> {
    pid_namespace(pid).filter(|own| Some(own) == namespace.as_ref())?;
    let numbers = status(id(pid)?, "NSpid")?;
    numbers.split_whitespace().last()?.parse().ok()
}

/// Every process that `/proc` lets us see.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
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
