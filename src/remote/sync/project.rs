//! The local project of one launch: which files the launch needs, and their paths in the project's
//! copy on the remote machine.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::manifest::{self, Manifest};
use crate::error::{Error, Result};
use crate::probe::program::{Program, is_source};
use crate::remote::protocol::Request;
use crate::sys::fs::{entries, file_name};

/// The directory of the copy that holds programs from outside the project.
pub const EXTERNAL_PROGRAMS: &str = ".cudabox-programs";

pub struct Project {
    pub(super) root: PathBuf,
    cwd: PathBuf,
    pub(super) manifest: Manifest,
    /// `None` if the command names a program that the remote machine must have installed.
    pub(super) program: Option<PathBuf>,
    /// The number of arguments that the command takes up, at the end of cudabox's command line.
    command_length: usize,
}

impl Project {
    /// Lists the files under `root`, and any others that `command` needs to start in `cwd`.
    pub fn scan(root: PathBuf, cwd: &Path, command: &[OsString]) -> Result<Self> {
        if dirs::home_dir().is_some_and(|home| home.starts_with(&root)) {
            return Err(Error::new(format!("refusing to copy all of {}", root.display()))
                .hint("start from your project's directory"));
        }
        let program = command.first().and_then(|name| program_to_copy(name, cwd, &root));
        let mut required: Vec<_> = program.iter().flat_map(|it| startup_files(it, cwd)).collect();
        required.retain(|file| file.starts_with(&root));
        required.extend(program.iter().cloned().chain([cwd.into()]));
        let named: Vec<_> = required.iter().map(|it| (&**it, name_in_copy(&root, it))).collect();
        let manifest = manifest::build(&root, &named)?;
        Ok(Self { root, cwd: cwd.into(), manifest, program, command_length: command.len() })
    }

    /// The name of the copy's directory, such as `solver-3f2a91c07e`. Existing copies hold users'
    /// results, so the way that the name is computed must never change.
    pub(super) fn copy_name(&self) -> String {
        let stem = self.root.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.chars().filter(|&c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let stem: String = stem.skip_while(|c| !c.is_ascii_alphanumeric()).take(24).collect();
        let hash = Sha256::new()
            .chain_update(rustix::system::uname().nodename().to_bytes())
            .chain_update(self.root.as_os_str().as_bytes())
            .finalize();
        format!("{}-{}", if stem.is_empty() { "box" } else { &stem }, hex::encode(&hash[..5]))
    }

    /// The program's name, relative to the copy.
    pub(super) fn program_name(&self) -> Option<PathBuf> {
        self.program.as_ref().map(|program| name_in_copy(&self.root, program))
    }

    pub(super) fn cwd_in(&self, copy: &Path) -> PathBuf {
        copy.join(name_in_copy(&self.root, &self.cwd)).components().collect()
    }

    /// Changes a request so that it uses the working directory and the program in `copy`.
    pub fn redirect(&self, request: &mut Request, copy: &Path) {
        request.cwd = self.cwd_in(copy).into();
        request.is_synced = true;
        let command = request.argv.rchunks_mut(self.command_length.max(1)).next();
        if let (Some([argument, ..]), Some(name)) = (command, self.program_name()) {
            *argument = copy.join(name).into();
        }
    }

    /// Makes a `debug` request look for source files in `copy`. The program's debug information has
    /// the local paths.
    pub fn map_sources(&self, request: &mut Request, copy: &Path) {
        let (from, to) = (gdb_quoted(&self.root), gdb_quoted(copy));
        let rule = [b"--gdb-arg=set substitute-path", &*from, &*to].join(&b' ');
        if let Some(verb) = request.argv.iter().skip(1).position(|argument| argument == "debug") {
            let options = ["--gdb-arg=-iex".into(), OsString::from_vec(rule)];
            request.argv.splice(verb + 2..verb + 2, options);
        }
    }
}

fn gdb_quoted(path: &Path) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in path.as_os_str().as_bytes() {
        if matches!(byte, b'\\' | b'"') {
            quoted.push(b'\\');
        }
        quoted.push(byte);
    }
    quoted.push(b'"');
    quoted
}

fn name_in_copy(root: &Path, path: &Path) -> PathBuf {
    match path.strip_prefix(root) {
        Ok(name) => name.into(),
        Err(_) => Path::new(EXTERNAL_PROGRAMS).join(path.file_name().unwrap_or_default()),
    }
}

/// The file that a command names by its path, unless that file is part of an installation.
fn program_to_copy(name: &OsStr, cwd: &Path, root: &Path) -> Option<PathBuf> {
    let is_path = name.as_bytes().contains(&b'/') || is_source(name);
    with_real_parent(&cwd.join(name))
        .filter(|it| is_path && it.is_file() && !is_installed(it, root))
}

/// The program's interpreters and shared libraries.
fn startup_files(program: &Path, cwd: &Path) -> Vec<PathBuf> {
    // If the program cannot start, the remote cudabox reports why.
    let probed = Program::probe(program.as_os_str(), cwd, &env::vars_os().collect());
    probed.iter().flat_map(|it| &it.files).filter_map(|file| with_real_parent(file)).collect()
}

/// Resolves symbolic links, except in the last component: programs and libraries are found by name.
fn with_real_parent(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

/// Whether a program belongs to the system or to a Python environment. Such a program would not
/// work if it were copied without the rest of its installation.
fn is_installed(program: &Path, root: &Path) -> bool {
    let is_python = |path: &Path| file_name(path).starts_with("python");
    let prefix = program.parent().filter(|it| it.ends_with("bin")).and_then(Path::parent);
    let libraries = prefix.map(|prefix| entries(prefix.join("lib"))).unwrap_or_default();
    let is_in_environment = libraries.iter().any(|library| is_python(library));
    if program.starts_with(root) {
        return is_in_environment && is_python(program);
    }
    is_in_environment || ["/usr", "/bin", "/nix"].iter().any(|it| program.starts_with(it))
}
