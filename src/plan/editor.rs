//! A box whose cuda-gdb is driven by an editor, which takes it for a process of the host.
//!
//! Such a box shares the host's process IDs, since some editors pause a program by signalling
//! the PID that cuda-gdb reported. The editor's ptys appear under another path, since the box's
//! `/dev/pts` must stay its own for `openpty` to work.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::SessionPaths;
use super::image::Furnishings;
use crate::probe::gpu::Release;
use crate::probe::mounts::Mount;

pub const HOST_PTYS: &str = "/dev/pts";
const PTYS_INSIDE: &str = "/dev/cudabox/pts";
const HOOKS: &str = "/dev/cudabox/editor.gdb";

/// Editors name the program's terminal over MI too, long after the command line.
const HOOKS_TEXT: &str = r#"define hook-run
pipe show inferior-tty | sed -n 's,.*"/dev/pts/\([0-9]*\)".*,set inferior-tty /dev/cudabox/pts/\1,p' >/dev/cudabox/tty.gdb
source /dev/cudabox/tty.gdb
end
define hook-start
hook-run
end
define hook-starti
hook-run
end
"#;

#[derive(Clone)]
pub struct Editor {
    /// For cuda-gdb, as the editor gave them.
    pub arguments: Vec<OsString>,
    /// Whether the editor's ptys must be brought in: it is on this machine, and there is a box.
    pub is_outside_a_box: bool,
}

impl Editor {
    /// Those that come before `--args`, and so are not the program's.
    pub fn own_arguments(arguments: &[OsString]) -> &[OsString] {
        let end = arguments.iter().position(|word| word == "--args" || word == "-args");
        &arguments[..end.unwrap_or(arguments.len())]
    }

    /// Whether these arguments put the machine interface on the standard streams.
    pub fn asks_for_mi(arguments: &[OsString]) -> bool {
        let line = Self::own_arguments(arguments).join(OsStr::new("=")).display().to_string();
        let line = format!("={}", line.replace("--", "-"));
        ["=-i=mi", "=-interp=mi", "=-interpreter=mi", "=-ui=mi"].iter().any(|it| line.contains(it))
    }

    pub(super) fn words(&self, release: Release) -> Vec<OsString> {
        if !self.is_outside_a_box {
            return self.arguments.clone();
        }
        let own = Self::own_arguments(&self.arguments);
        // An older cuda-gdb may lack `pipe`, and a hook that fails would stop the run.
        let hooks = ["-ix", HOOKS].into_iter().filter(|_| release.0 >= 12).map(Into::into);
        let moved = own.iter().map(|word| OsString::from_vec(with_ptys_moved(word.as_bytes())));
        hooks.chain(moved).chain(self.arguments[own.len()..].iter().cloned()).collect()
    }

    pub(super) fn furnish(&self, furnishings: &mut Furnishings, site: &SessionPaths) {
        if self.is_outside_a_box {
            furnishings.files.push(("editor.gdb", HOOKS_TEXT.into()));
            furnishings.mounts.push(Mount::read_only(site.directory().join("editor.gdb"), HOOKS));
            furnishings.mounts.push(Mount::writable(HOST_PTYS, PTYS_INSIDE));
        }
    }
}

/// The text, with the path of each pty of the host changed to the one that it has in the box.
pub fn with_ptys_moved(text: &[u8]) -> Vec<u8> {
    let (mut moved, mut done) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(text, HOST_PTYS) {
        if let [b'/', b'0'..=b'9', ..] = text[at + HOST_PTYS.len()..] {
            moved.extend([&text[done..at], PTYS_INSIDE.as_bytes()].concat());
            done = at + HOST_PTYS.len();
        }
    }
    [&moved, &text[done..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        shlex::split(line).unwrap().into_iter().map(Into::into).collect()
    }

    #[test]
    fn only_the_debuggers_ptys_are_moved() {
        let arguments =
            words("--tty=/dev/pts/3 -ex 'new-ui mi /dev/pts/12' /dev/pts/ptmx --args a /dev/pts/3");
        let editor = Editor { arguments, is_outside_a_box: true };
        let expected = "--tty=/dev/cudabox/pts/3 -ex 'new-ui mi /dev/cudabox/pts/12' /dev/pts/ptmx --args a /dev/pts/3";
        assert_eq!(editor.words(Release(11, 0)), words(expected));
    }

    #[test]
    fn each_editors_way_of_asking_for_mi_is_known() {
        for line in ["--interpreter=mi2", "-q --interpreter mi", "-i=mi app", "-nx -i mi3"] {
            assert!(Editor::asks_for_mi(&words(line)), "{line}");
        }
        for line in ["--interpreter console -ex 'new-ui mi /dev/pts/1'", "--args app -i mi"] {
            assert!(!Editor::asks_for_mi(&words(line)), "{line}");
        }
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[b"server new-ui mi /dev/pts/12\r"], |text| {
            let moved = String::from_utf8_lossy(&with_ptys_moved(text)).replace("cudabox/", "");
            assert_eq!(moved, String::from_utf8_lossy(text));
        });
    }
}
