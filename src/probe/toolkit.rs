//! Finds the CUDA tools that are installed on this machine, and their releases.

use std::env;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::gpu::Release;
use super::user;
use crate::error::{Context, Error, Result};

/// A CUDA program whose release is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    pub path: PathBuf,
    pub release: Release,
}

/// A part of cuda-gdb that some of NVIDIA's builds leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Python,
    Tui,
}

impl Feature {
    /// A command, and the line that it prints only if the feature works.
    fn test(self) -> (&'static str, &'static str) {
        match self {
            Self::Python => ("python print('python', 'works')", "python works"),
            Self::Tui => ("complete layou", "layout"),
        }
    }
}

impl std::fmt::Display for Feature {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Python { "Python" } else { "text user interface" })
    }
}

/// Finds every program called `name` on `PATH`, in `CUDA_HOME` and in `/usr/local/cuda`.
pub fn find(name: &str) -> Vec<PathBuf> {
    let on_path = which::which_all(name).into_iter().flatten();
    let homes = env::var_os("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into()]);
    let in_homes = homes.map(|home| Path::new(&home).join("bin").join(name));
    let mut found = Vec::new();
    for path in on_path.chain(in_homes).filter_map(|path| resolve(&path)) {
        // Inside a box, PATH starts with cudabox's wrapper scripts, which are under /dev.
        if !found.contains(&path) && !path.starts_with("/dev") {
            found.push(path);
        }
    }
    found
}

/// Finds the program `name` at `location`: a toolkit's root, its `bin`, or the program itself.
pub fn find_at(location: &Path, name: &str) -> Option<PathBuf> {
    let candidates = [location.join("bin").join(name), location.join(name), location.to_owned()];
    resolve(candidates.iter().find(|path| path.is_file())?)
}

/// Resolves the symbolic links in a tool's path. In the Nix store, the last link is not resolved: a
/// Nix toolkit is a directory of links to separate packages, and the other tools can be found only
/// in that directory.
fn resolve(tool: &Path) -> Option<PathBuf> {
    let directory = tool.parent()?.canonicalize().ok()?;
    let real = tool.canonicalize().ok()?;
    Some(if directory.starts_with(NIX_STORE) { directory.join(tool.file_name()?) } else { real })
}

pub const NIX_STORE: &str = "/nix/store";

impl Tool {
    /// Runs cuda-gdb or nvcc with `--version`, unless the release of this file is cached. With
    /// NVIDIA's cuda-gdb, that run would take most of a session's start-up time.
    pub fn probe(path: PathBuf) -> Result<Self> {
        let cached = cache_file(&[&path], "").and_then(crate::sys::fs::read_line);
        if let Some(release) = cached.as_deref().and_then(Release::parse_prefix) {
            return Ok(Self { path, release });
        }
        let failure = format!("{} does not run", path.display());
        let (mut command, _tmpdir) = unboxed(&path);
        command.arg("--version").env(SEARCH_VARIABLE, "1");
        let output = crate::sys::command::output(command).context(&failure)?;
        let output = String::from_utf8_lossy(&output);
        let release = release_in(&output).ok_or_else(|| {
            let first_line = output.lines().next().unwrap_or_default();
            Error::new(failure).cause(format!("with --version it prints '{first_line}'"))
        })?;
        Ok(Self { path, release })
    }

    /// Asks a cuda-gdb, unless this file is known to have the feature. A lack is not cached,
    /// because installing a library can end it.
    pub fn has(&self, feature: Feature) -> bool {
        let cached =
            cache_file(&[&self.path], "").map(|it| it.with_extension(format!("{feature:?}")));
        if cached.as_ref().is_some_and(|it| it.exists()) {
            return true;
        }
        let ((mut command, _tmpdir), (test, answer)) = (unboxed(&self.path), feature.test());
        command.args(["-nx", "--batch", "-ex", test]).env(SEARCH_VARIABLE, "1");
        let output = crate::sys::command::output(command).unwrap_or_default();
        let works = String::from_utf8_lossy(&output).lines().any(|line| line == answer);
        cached.filter(|_| works).inspect(|file| write_cache(file, ""));
        works
    }

    /// Caches the release for later launches. Errors are ignored, because they only cost time.
    pub fn remember(&self) {
        if let Some(file) = cache_file(&[&self.path], "")
            .filter(|file| !file.metadata().is_ok_and(|it| it.len() > 0))
        {
            write_cache(&file, &self.release.to_string());
        }
    }
}

pub(super) fn write_cache(file: &Path, text: &str) {
    let _ = file.parent().map(fs::create_dir_all);
    let _ = fs::write(file, text);
}

/// A variable that is set while cudabox runs `cuda-gdb --version`. The `cuda-gdb` script that
/// cudabox writes for editors fails if it sees this variable, so that script is never chosen.
pub const SEARCH_VARIABLE: &str = "CUDABOX_ASKING";

/// A command that runs a tool outside a box, with a private `TMPDIR`. Even `cuda-gdb --version`
/// fails if another user owns `$TMPDIR/cuda-dbg`.
pub fn unboxed(tool: &Path) -> (Command, Option<TempDir>) {
    let (mut command, private) = (Command::new(tool), tempfile::tempdir().ok());
    command.envs(private.iter().map(|directory| ("TMPDIR", directory.path())));
    (command, private)
}

/// The subdirectory of the cache that records the release of each host tool.
pub const RELEASE_CACHE: &str = "releases";

/// The name depends on `text`, and on each file's path, inode, size and change time. So a tool that
/// has been replaced is probed again.
pub(super) fn cache_file(files: &[impl AsRef<Path>], text: &str) -> Option<PathBuf> {
    let mut key = Sha256::new().chain_update(text);
    for path in files.iter().map(AsRef::as_ref) {
        let file = path.metadata().ok()?;
        key.update(path.as_os_str().as_bytes());
        key.update(format!("{} {} {} {}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    }
    Some(user::cache_dir().ok()?.join(RELEASE_CACHE).join(hex::encode(&key.finalize()[..8])))
}

fn release_in(output: &str) -> Option<Release> {
    output.lines().find_map(|line| {
        let release = (line.strip_prefix("NVIDIA (R) cuda-gdb "))
            .or_else(|| line.strip_prefix("Cuda compilation tools, release "))
            .or_else(|| line.strip_suffix(" release")?.rsplit(' ').next())?;
        Release::parse_prefix(release)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_format_of_version_output() {
        for (output, release) in [
            ("exec: /x/cuda-gdb-minimal --version\nNVIDIA (R) cuda-gdb 13.0\n", Some((13, 0))),
            ("NVIDIA (R) CUDA Debugger\n11.8 release\nGNU gdb (GDB) 12.1\n", Some((11, 8))),
            ("NVIDIA (R) CUDA Debugger\nCUDA Toolkit 12.2 release\n", Some((12, 2))),
            ("nvcc: NVIDIA (R)\nCuda compilation tools, release 12.9, V12.9.86\n", Some((12, 9))),
            ("GNU gdb (Debian 13.1-3) 13.1\n", None),
        ] {
            let release = release.map(|(major, minor)| Release(major, minor));
            assert_eq!(release_in(output), release, "{output}");
        }
    }

    #[test]
    fn mutations_of_other_lines_do_not_hide_the_release() {
        let samples = ["warning: libtinfo.so.6.4: no version\n", "CUDA Toolkit 12.2 release"];
        crate::fuzz::text(&samples, |other| {
            let version = "NVIDIA (R) cuda-gdb 13.0";
            assert_eq!(release_in(&format!("{version}\n{other}")), Some(Release(13, 0)));
            if !other.contains(" release") {
                assert_eq!(release_in(&format!("{other}\n{version}")), Some(Release(13, 0)));
            }
        });
    }
}
