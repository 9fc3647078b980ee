//! cuda-gdb as an editor starts it, through the shim (a script named `cuda-gdb` that runs cudabox).
//! The editor treats cuda-gdb as an ordinary process of the host.
//!
//! The editor names the program only after cuda-gdb has started. That program may be under `/tmp`,
//! so the box gets the host's `/tmp`. Some editors pause the program by signalling the PID that
//! cuda-gdb reported, so the box gets the host's PIDs.
//!
//! Editors also give cuda-gdb ptys of the host. The host's `/dev/pts` cannot replace the box's,
//! because `openpty` would then fail. So the host's ptys are mounted elsewhere, and their paths are
//! rewritten.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::debugger::features_used_by;
use crate::debugger::startup::Startup;
use crate::plan::{Streams, Tool, Workload};
use crate::probe::mounts::Mount;
use crate::sys::fs::file_name;

const HOST_PTYS: &str = "/dev/pts";
const MOUNTED_PTYS: &str = "/dev/cudabox/pts";
const HOOKS_FILE: &str = "/dev/cudabox/editor.gdb";

/// gdb hooks that rewrite the path of a pty that the editor sets through the machine interface
/// (MI). They need `pipe`, and a failing hook would prevent the run. So they are defined only if
/// `$_gdb_major` exists: both were added in gdb 9.
const HOOKS: &str = r#"if !$_isvoid($_gdb_major)
define hook-run
pipe show inferior-tty | sed -n 's,.*"/dev/pts/\([0-9]*\)".*,set inferior-tty /dev/cudabox/pts/\1,p' >/dev/cudabox/tty.gdb
source /dev/cudabox/tty.gdb
end
define hook-start
hook-run
end
define hook-starti
hook-run
end
end
"#;

/// `arguments` are passed to cuda-gdb. `needs_host_ptys` is true if there is a box, and the editor
/// is on this machine.
pub fn workload(arguments: &[OsString], needs_host_ptys: bool) -> Workload {
    let mut workload = Workload {
        tool: Some(Tool::Debugger),
        tool_arguments: arguments.into(),
        features: features_used_by(debugger_arguments(arguments)),
        host_tmp_reason: Some("an editor names its program later"),
        streams: Streams {
            is_interactive: true,
            ends_when_terminal_closes: true,
            ends_when_input_closes: asks_for_mi(arguments),
            ..Streams::default()
        },
        ..Workload::default()
    };
    if needs_host_ptys {
        let rewritten = debugger_arguments(arguments).iter().map(|it| rewrite_ptys(it));
        let own_count = rewritten.len();
        let hooks = ["-ix".into(), HOOKS_FILE.into()].into_iter();
        workload.tool_arguments.splice(..own_count, hooks.chain(rewritten));
        workload.setup.files.push((HOOKS_FILE.into(), HOOKS.into()));
        workload.mounts.push(Mount::writable(HOST_PTYS, MOUNTED_PTYS));
        workload.needs_host_pids = true;
        workload.streams.input_rewriter = Some(rewrite_typed_pty);
    }
    if asks_for_mi(arguments) {
        // The program is not known yet, and an editor's own scripts expect all symbols.
        let has_script = debugger_arguments(arguments).iter().any(|it| is_script_option(it));
        let startup =
            Startup { defers_symbols: !has_script, is_for_editor: true, ..Startup::default() };
        let given = workload.tool_arguments.clone();
        startup.apply(&mut workload, |startup| {
            [startup.map(Startup::arguments).unwrap_or_default(), given.clone()].concat()
        });
    }
    workload
}

/// Adds what depends on the program, if the editor has named that already.
pub fn for_program(workload: Workload, program: Option<&Path>) -> Workload {
    Workload {
        preloads_driver: program.is_some_and(|it| file_name(it).starts_with("python")),
        named_program: program.map(Into::into),
        ..workload
    }
}

/// Whether the editor talks MI on the standard streams, and has given only options that have no
/// other word after them.
pub fn names_its_program_later(arguments: &[OsString]) -> bool {
    let is_plain = |it: &OsString| {
        let text = it.to_string_lossy();
        let options = ["-q", "-n", "-silent", "-i=", "-interp", "-ui", "-tty="];
        let text = text.strip_prefix('-').filter(|it| it.starts_with('-')).unwrap_or(&text);
        ["-i", "mi", "mi2", "mi3", "mi4"].contains(&text)
            || options.iter().any(|option| text.starts_with(option))
    };
    asks_for_mi(arguments) && arguments.iter().all(is_plain)
}

fn is_script_option(argument: &OsStr) -> bool {
    let name = argument.to_str().and_then(|it| it.strip_prefix('-')?.split('=').next());
    name.is_some_and(|it| {
        ["x", "ix", "command", "init-command"].contains(&it.trim_start_matches('-'))
    })
}

/// Whether the arguments put the machine interface (MI) on the standard streams.
pub fn asks_for_mi(arguments: &[OsString]) -> bool {
    // Join with `=` and shorten `--`, so that `--interpreter mi` and `-interpreter=mi` look alike.
    let line = debugger_arguments(arguments).join(OsStr::new("=")).display().to_string();
    let line = format!("={}", line.replace("--", "-"));
    ["=-i=mi", "=-interp=mi", "=-interpreter=mi", "=-ui=mi"].iter().any(|it| line.contains(it))
}

/// Whether the arguments only ask cuda-gdb about itself, as `--version` does.
pub fn asks_for_information(arguments: &[OsString]) -> bool {
    let mut options =
        debugger_arguments(arguments).iter().filter_map(|it| it.to_str()?.strip_prefix('-'));
    options.any(|it| ["version", "help", "configuration"].contains(&it.trim_start_matches('-')))
}

pub fn names_a_pty(arguments: &[OsString]) -> bool {
    debugger_arguments(arguments).iter().any(|argument| rewrite_ptys(argument) != *argument)
}

/// The arguments before `--args`. The rest belong to the program.
fn debugger_arguments(arguments: &[OsString]) -> &[OsString] {
    let end = arguments.iter().position(|it| it == "--args" || it == "-args");
    &arguments[..end.unwrap_or(arguments.len())]
}

/// Changes the path of each of the host's ptys to the path that it has in the box.
fn rewrite_ptys(text: &OsStr) -> OsString {
    let text = text.as_bytes();
    let (mut rewritten, mut done) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(text, HOST_PTYS) {
        if let [b'/', b'0'..=b'9', ..] = text[at + HOST_PTYS.len()..] {
            rewritten.extend([&text[done..at], MOUNTED_PTYS.as_bytes()].concat());
            done = at + HOST_PTYS.len();
        }
    }
    OsString::from_vec([&rewritten, &text[done..]].concat())
}

/// Like [`rewrite_ptys`], for the command `new-ui mi /dev/pts/N`, which Vim sends as typed keys.
/// Inserts `cudabox/` before `pts`.
fn rewrite_typed_pty(line: &[u8], key: u8) -> &'static [u8] {
    let starts_pty = key == b'p' && line.ends_with(b" /dev/");
    if starts_pty && memchr::memmem::find(line, b"new-ui ").is_some() { b"cudabox/" } else { b"" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn argv(line: &str) -> Vec<OsString> {
        shlex::split(line).unwrap().into_iter().map(Into::into).collect()
    }

    #[test]
    fn only_the_debuggers_ptys_are_rewritten() {
        let given =
            "--tty=/dev/pts/3 -ex 'new-ui mi /dev/pts/12' /dev/pts/ptmx --args a /dev/pts/3";
        let expected = "-ix /dev/cudabox/editor.gdb --tty=/dev/cudabox/pts/3 \
                        -ex 'new-ui mi /dev/cudabox/pts/12' /dev/pts/ptmx --args a /dev/pts/3";
        assert_eq!(workload(&argv(given), true).tool_arguments, argv(expected));
        assert_eq!(workload(&argv(given), false).tool_arguments, argv(given));
    }

    #[test]
    fn a_typed_pty_is_rewritten_only_in_new_ui() {
        assert_eq!(rewrite_typed_pty(b"server new-ui mi /dev/", b'p'), b"cudabox/");
        assert_eq!(rewrite_typed_pty(b"server new-ui mi /dev/", b't'), b"");
        assert_eq!(rewrite_typed_pty(b"shell ls /dev/", b'p'), b"");
    }

    #[test]
    fn each_editors_way_of_asking_for_mi_is_recognised() {
        for line in ["--interpreter=mi2", "-q --interpreter mi", "-i=mi app", "-nx -i mi3"] {
            assert!(asks_for_mi(&argv(line)), "{line}");
        }
        for line in ["--interpreter console -ex 'new-ui mi /dev/pts/1'", "--args app -i mi"] {
            assert!(!asks_for_mi(&argv(line)), "{line}");
        }
    }

    #[test]
    fn rewriting_changes_nothing_except_pty_paths() {
        crate::fuzz::text(&["server new-ui mi /dev/pts/12\r"], |text| {
            let rewritten = rewrite_ptys(text.as_ref());
            assert_eq!(rewrite_ptys(&rewritten), rewritten);
            assert_eq!(rewritten.to_str().unwrap().replace(MOUNTED_PTYS, HOST_PTYS), text);
        });
    }
}
