//! Checks the settings of the system that bear on debuggers and on engines.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Report, Status};
use crate::error::{Error, Result};
use crate::probe::process::{self, Yama};
use crate::probe::tmp::{DEBUGGERS, TMP};
use crate::probe::{storage, user};
use crate::sys::fs::{entries, file_name, read_line};
use crate::text::{counted, listed};

impl Report {
    pub fn system(&mut self) {
        match process::yama() {
            Yama::Open => self.ok("ptrace", "not restricted"),
            yama @ Yama::Descendants => self.add("ptrace", Status::Warning, yama.explain()),
            yama @ Yama::Closed(_) => self.add("ptrace", Status::Failed, yama.explain()),
        }
        let root = storage::scratch_root();
        self.require("box's /tmp", root, |root| format!("backed by {}", root.path.display()));
        self.prefer("host's /tmp", host_tmp());
        if read_line("/sys/fs/selinux/enforce").is_some_and(|it| it == "1") {
            self.ok(
                "SELinux",
                "enforcing; a box on an engine runs unlabelled, and relabels nothing",
            );
        }
        let home = dirs::home_dir().and_then(|home| storage::writable(&home).ok());
        if home.is_some_and(|storage| !storage.local) {
            let finding =
                Error::new("on a network file system, which Docker may be unable to enter")
                    .hint("use bubblewrap, or give Podman a local `graphroot` in storage.conf");
            self.add("home", Status::Warning, finding);
        }
        if which::which("podman").is_ok() && user::uid() != 0 {
            self.prefer("subordinate IDs", subordinate_ids());
        }
    }
}

/// What would break cuda-gdb outside a box.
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

/// Another user's entry that a debugger of ours may want to write in, and its owner.
fn obstacle(path: PathBuf) -> Option<(u32, PathBuf)> {
    let owner = path.symlink_metadata().ok()?.uid();
    // What is inside is usually not ours to see.
    let is_pid = file_name(&path).parse::<u32>().is_ok();
    let is_in_the_way = (is_pid || path.ends_with(DEBUGGERS)) && storage::writable(&path).is_err();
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
