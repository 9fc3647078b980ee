//! Checks the system settings that affect debuggers and container engines.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Report, Status};
use crate::error::{Error, Result};
use crate::probe::tmp::{DEBUGGER_DIRECTORY, TMP};
use crate::probe::yama::Yama;
use crate::probe::{storage, user};
use crate::sys::fs::{entries, file_name, read_line};
use crate::text::{counted, listed};

impl Report {
    pub(super) fn system(&mut self) {
        let yama = Yama::probe();
        match yama.restriction() {
            None => self.ok("ptrace", "not restricted"),
            Some(problem) if yama == Yama::Descendants => {
                self.add("ptrace", Status::Warning, problem)
            }
            Some(problem) => self.add("ptrace", Status::Failed, problem),
        }
        let root = storage::store_root();
        self.required("box's /tmp", root, |root| format!("backed by {}", root.path.display()));
        self.optional("host's /tmp", host_tmp());
        if read_line("/sys/fs/selinux/enforce").is_some_and(|it| it == "1") {
            self.ok(
                "SELinux",
                "enforcing; a box on an engine runs unlabelled, and relabels nothing",
            );
        }
        let home = dirs::home_dir().and_then(|home| storage::writable(&home).ok());
        if home.is_some_and(|storage| !storage.local) {
            let problem =
                Error::new("on a network file system, which Docker may be unable to enter")
                    .hint("use bubblewrap, or give Podman a local `graphroot` in storage.conf");
            self.add("home", Status::Warning, problem);
        }
        if which::which("podman").is_ok() && user::uid() != 0 {
            self.optional("subordinate IDs", subordinate_ids());
        }
    }
}

/// Looks in `/tmp` for anything that would break cuda-gdb outside a box.
fn host_tmp() -> Result<String> {
    let mut causes = Vec::new();
    if storage::writable(Path::new(TMP)).is_ok_and(|storage| !storage.executable) {
        causes.push("it is mounted noexec, so cuda-gdb hangs after `run`".to_owned());
    }
    let foreign: Vec<_> = entries(TMP).into_iter().filter_map(obstacle).collect();
    for owner in BTreeSet::from_iter(foreign.iter().map(|(owner, _)| *owner)) {
        let paths = foreign.iter().filter(|(it, _)| *it == owner).map(|(_, path)| path.display());
        let (count, some) = (paths.clone().count(), listed(paths.take(3)));
        let more = if count > 3 { ", ..." } else { "" };
        let owner = user::name_of(owner);
        causes.push(format!("{owner} has {} there: {some}{more}", counted(count, "leftover")));
    }
    if causes.is_empty() {
        return Ok("nothing in it would break bare cuda-gdb".into());
    }
    Err(Error::new("it can break bare cuda-gdb; a box is not affected")
        .causes(causes)
        .hint("outside a box, set TMPDIR to a directory of your own"))
}

/// Returns the owner and the path, if `path` is another user's directory that our cuda-gdb may need
/// to write in.
fn obstacle(path: PathBuf) -> Option<(u32, PathBuf)> {
    let owner = path.symlink_metadata().ok()?.uid();
    // Only the name is checked, because we usually have no permission to look inside.
    let is_pid = file_name(&path).parse::<u32>().is_ok();
    let is_in_the_way =
        (is_pid || path.ends_with(DEBUGGER_DIRECTORY)) && storage::writable(&path).is_err();
    (owner != user::uid() && is_in_the_way).then_some((owner, path))
}

fn subordinate_ids() -> Result<String> {
    let name = user::name_of(user::uid());
    let names = [format!("{name}:"), format!("{}:", user::uid())];
    for file in ["/etc/subuid", "/etc/subgid"] {
        let ranges = fs::read_to_string(file).unwrap_or_default();
        if !ranges.lines().any(|line| names.iter().any(|name| line.starts_with(name))) {
            return Err(Error::new(format!("{file} gives you none, and Podman needs them")).hint(
                format!(
                    "an administrator can run `usermod --add-subuids A-B --add-subgids A-B {name}`"
                ),
            ));
        }
    }
    Ok("you have a range, as Podman needs".into())
}
