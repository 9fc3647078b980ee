//! Finds the paths that a launch's arguments and variables may be naming.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Variables that are not searched: either no program works on a path in them, or cudabox replaces
/// them.
const IGNORED: [&str; 8] = [
    "_",
    "BASH_FUNC_*",
    "DISPLAY",
    "OLDPWD",
    "PWD",
    "SUDO_COMMAND",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
];

/// Variables in which a login, a scheduler or a shell names its sockets, credentials and temporary
/// directories. A `*` stands for any text.
const LOGIN: [&str; 23] = [
    "*AUTHORITY",
    "*RUNTIME_DIR",
    "*SOCK*",
    "*TMPDIR*",
    "*ZDOTDIR",
    "APPDIR",
    "DBUS_*",
    "GNOME_KEYRING_CONTROL",
    "GPG_AGENT_INFO",
    "KRB5CCNAME",
    "NIX_BUILD_TOP",
    "OMPI_*",
    "PMIX_*",
    "REMOTE_CONTAINERS_*",
    "SESSION_MANAGER",
    "SLURM_*",
    "SSH_*",
    "TEMP",
    "TEMPDIR",
    "TMP",
    "TMUX",
    "VSCODE_*",
    "X509_USER_PROXY",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct NamedPath {
    /// An absolute path, which might not exist.
    pub path: PathBuf,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Argument,
    Variable(OsString),
    /// One of the [`LOGIN`] variables.
    Login,
}

pub(super) fn in_argument<'a>(
    argument: &'a OsStr,
    cwd: &'a Path,
) -> impl Iterator<Item = NamedPath> {
    let paths = paths_in(argument.as_bytes()).into_iter();
    paths.map(|path| NamedPath { path: cwd.join(path), source: Source::Argument })
}

/// Only absolute paths count here, since most values are not paths at all.
pub(super) fn in_variable(name: &OsStr, value: &OsStr) -> Vec<NamedPath> {
    let value = value.as_bytes();
    if !value.contains(&b'/') || matches_any(name, &IGNORED) {
        return Vec::new();
    }
    let source =
        if matches_any(name, &LOGIN) { Source::Login } else { Source::Variable(name.into()) };
    // Some variables, such as XLA_FLAGS, hold a whole list of arguments.
    let words: Vec<_> = value.split(u8::is_ascii_whitespace).collect();
    let is_argument_list = words.iter().any(|word| word.starts_with(b"-"));
    let arguments = if is_argument_list { words } else { vec![value] };
    let paths = arguments.into_iter().flat_map(paths_in).filter(|path| path.is_absolute());
    paths.map(|path| NamedPath { path: path.into(), source: source.clone() }).collect()
}

fn matches_any(name: &OsStr, patterns: &[&str]) -> bool {
    let name = name.to_string_lossy();
    patterns.iter().any(|pattern| {
        let text = pattern.trim_matches('*');
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => name.contains(text),
            (true, false) => name.ends_with(text),
            (false, true) => name.starts_with(text),
            (false, false) => name == text,
        }
    })
}

/// Recognises `PATH`, `key=PATH`, `-oPATH`, `@PATH`, and lists of those with `,` or `:` between
/// them. The text of a script, as in `sh -c 'echo >/tmp/a'`, is not searched.
fn paths_in(argument: &[u8]) -> Vec<&Path> {
    let value = value_of(argument);
    let mut paths = vec![argument, value];
    if value.starts_with(b"/") || !value.iter().any(u8::is_ascii_whitespace) {
        paths.extend(value.split(|byte| b",:".contains(byte)).map(value_of));
    }
    paths.retain(|path| !path.is_empty() && !path.starts_with(b"-"));
    paths.dedup();
    paths.into_iter().map(|path| OsStr::from_bytes(path).as_ref()).collect()
}

/// The argument without its `key=`, `-o` or `@`. For `--set=key=VALUE`, the result is `VALUE`.
fn value_of(argument: &[u8]) -> &[u8] {
    let mut value = argument;
    loop {
        let key_end = value.iter().position(|byte| b"=/ \t\n".contains(byte));
        match key_end.map(|end| value.split_at(end)) {
            Some((_, [b'=', rest @ ..])) => value = rest,
            Some(([b'-', _] | [b'@'], path @ [b'/', ..])) => return path,
            _ => return value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under_tmp(found: impl IntoIterator<Item = NamedPath>) -> Vec<PathBuf> {
        found.into_iter().map(|it| it.path).filter(|path| path.starts_with("/tmp")).collect()
    }

    #[test]
    fn finds_paths_in_the_usual_forms_of_argument() {
        for (argument, expected) in [
            ("/tmp/a b/c", &["/tmp/a b/c"][..]),
            ("--out=/tmp/a=b", &["/tmp/a=b"]),
            ("--set=dir=/tmp/a", &["/tmp/a"]),
            ("of=/tmp/a", &["/tmp/a"]),
            ("-o/tmp/a", &["/tmp/a"]),
            ("@/tmp/a", &["/tmp/a"]),
            ("--in=/tmp/a,/tmp/b", &["/tmp/a,/tmp/b", "/tmp/a", "/tmp/b"]),
            ("n=1,out=/tmp/a", &["/tmp/a"]),
            ("-I/usr,-I/tmp/a", &["/tmp/a"]),
            ("sqlite:////tmp/a.db", &["/tmp/a.db"]),
            ("echo 1 >/tmp/a", &[]),
            ("data/tmp/a", &[]),
            ("--verbose", &[]),
        ] {
            let found = under_tmp(in_argument(argument.as_ref(), "/home".as_ref()));
            assert_eq!(found, Vec::from_iter(expected.iter().map(PathBuf::from)), "{argument}");
        }
    }

    #[test]
    fn finds_paths_in_the_usual_forms_of_variable() {
        for (name, value, expected) in [
            ("HF_HOME", "/tmp/my cache", &["/tmp/my cache"][..]),
            ("PYTHONPATH", "/opt/a b:/tmp/c", &["/tmp/c"]),
            ("XLA_FLAGS", "--a=1 --xla_dump_to=/tmp/d", &["/tmp/d"]),
            ("MAKEFLAGS", "s -j8 --jobserver-auth=fifo:/tmp/GMfifo1", &["/tmp/GMfifo1"]),
            ("OUT", "tmp/a", &[]),
            ("OLDPWD", "/tmp/a", &[]),
            ("BASH_FUNC_f%%", "() { rm -r /tmp/a\n}", &[]),
        ] {
            let found = under_tmp(in_variable(name.as_ref(), value.as_ref()));
            assert_eq!(found, Vec::from_iter(expected.iter().map(PathBuf::from)), "{name}");
        }
    }

    #[test]
    fn an_absolute_path_is_found_whatever_its_name() {
        crate::fuzz::bytes(&[b"run=1,a:b c/-o@d"], |name| {
            let path = [b"/tmp/", name].concat();
            for prefix in ["", "--out=", "-o", "@"] {
                let argument = [prefix.as_bytes(), &path].concat();
                assert!(paths_in(&argument).contains(&OsStr::from_bytes(&path).as_ref()));
            }
        });
    }
}
