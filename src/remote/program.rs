//! What a command line needs in a project's copy, and how it reads there.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Request;
use super::sync::Copy;
use crate::probe::program::{Program, is_source};
use crate::sys::fs::{entries, file_name};

/// The program, if it is the user's own, and then the project's files that it needs to start.
pub fn needed_files(name: &OsString, cwd: &Path, project: &Path) -> Vec<PathBuf> {
    let path = cwd.join(name);
    let real = path.parent().and_then(|it| it.canonicalize().ok()).zip(path.file_name());
    let Some(path) = real.map(|(directory, name)| directory.join(name)).filter(|it| it.is_file())
    else {
        return Vec::new();
    };
    let is_path = name.as_bytes().contains(&b'/') || is_source(name);
    if !is_path || is_installed(&path, project) {
        return Vec::new();
    }
    let program = Program::probe(path.as_os_str(), cwd, &env::vars_os().collect());
    let others = program.map(|it| it.files).unwrap_or_default().into_iter().skip(1);
    let others =
        others.filter_map(|it| Some(it.parent()?.canonicalize().ok()?.join(it.file_name()?)));
    [path].into_iter().chain(others.filter(|it| it.starts_with(project))).collect()
}

/// Such a program does not work away from its own files, so the far machine's is used.
fn is_installed(program: &Path, project: &Path) -> bool {
    let systems = ["/usr", "/bin", "/nix"].iter().any(|it| program.starts_with(it));
    let prefix = program.parent().filter(|it| it.ends_with("bin")).and_then(Path::parent);
    let libraries = prefix.map(|prefix| entries(prefix.join("lib"))).unwrap_or_default();
    let is_python = |path: &Path| file_name(path).starts_with("python");
    let pythons = libraries.iter().any(|library| is_python(library));
    if program.starts_with(project) { pythons && is_python(program) } else { systems || pythons }
}

/// `program` is the near file, and how many words from the end its name stands.
pub fn move_into(
    request: &mut Request,
    copy: &Copy,
    is_debug: bool,
    program: Option<(&Path, usize)>,
) {
    (request.cwd, request.is_synced) = (copy.of(request.cwd.as_ref()).into(), true);
    if let Some((file, from_the_end)) = program {
        let at = request.argv.len() - from_the_end;
        request.argv[at] = copy.of(file).into();
    }
    if let (true, Some(at)) = (is_debug, request.argv.iter().position(|word| word == "debug")) {
        let quoted = |path: &Path| {
            format!("\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
        };
        let rule =
            format!("--gdb-arg=set substitute-path {} {}", quoted(&copy.near), quoted(&copy.far));
        request.argv.splice(at + 1..at + 1, ["--gdb-arg=-iex".into(), rule.into()]);
    }
}
