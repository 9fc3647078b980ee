//! The CUDA toolkits installed on this machine, and their releases.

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

/// A CUDA program that has been seen to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    pub path: PathBuf,
    pub release: Release,
}

/// Each `name` on `PATH`, in `CUDA_HOME` and in `/usr/local/cuda`.
pub fn find(name: &str) -> Vec<PathBuf> {
    let on_path = which::which_all(name).into_iter().flatten();
    let homes = env::var_os("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into()]);
    let in_homes = homes.map(|home| Path::new(&home).join("bin").join(name));
    let mut found = Vec::new();
    for path in on_path.chain(in_homes).filter_map(|path| among_its_own(&path)) {
        // Inside a box, that box's launchers come first on PATH.
        if !found.contains(&path) && !path.starts_with("/dev") {
            found.push(path);
        }
    }
    found
}

/// The `name` of the toolkit at `place`: its root, its `bin`, or the program itself.
pub fn find_at(place: &Path, name: &str) -> Option<PathBuf> {
    let candidates = [place.join("bin").join(name), place.join(name), place.to_owned()];
    among_its_own(candidates.iter().find(|path| path.is_file())?)
}

/// A tool's real path. Nix makes a toolkit of links to separate packages, so there the link stays.
fn among_its_own(tool: &Path) -> Option<PathBuf> {
    let directory = tool.parent()?.canonicalize().ok()?;
    let real = tool.canonicalize().ok()?;
    Some(if directory.starts_with(NIX_STORE) { directory.join(tool.file_name()?) } else { real })
}

pub const NIX_STORE: &str = "/nix/store";

impl Tool {
    /// Asks cuda-gdb or nvcc for its release, unless this very file has answered before:
    /// NVIDIA's cuda-gdb takes most of a session's start-up time to say it.
    pub fn probe(path: PathBuf) -> Result<Self> {
        let remembered = memo(&path).and_then(crate::sys::fs::read_line);
        if let Some(release) = remembered.as_deref().and_then(Release::leading) {
            return Ok(Self { path, release });
        }
        let failure = format!("{} does not run", path.display());
        let (mut command, _tmpdir) = unboxed(&path);
        command.arg("--version").env(ASKING, "1");
        let answer = crate::sys::command::output(command).context(&failure)?;
        let answer = String::from_utf8_lossy(&answer);
        let release = release_in(&answer).ok_or_else(|| {
            let said = answer.lines().next().unwrap_or_default();
            Error::new(failure).cause(format!("to --version it says '{said}'"))
        })?;
        Ok(Self { path, release })
    }

    /// Spares the next launch the question. A cache that cannot be written only costs time.
    pub fn remember(&self) {
        if let Some(memo) = memo(&self.path).filter(|memo| !memo.exists()) {
            let _ = memo.parent().map(fs::create_dir_all);
            let _ = fs::write(memo, self.release.to_string());
        }
    }
}

/// Set while a cuda-gdb is asked its release. The shim then declines, and so is passed over,
/// whatever chain of links and scripts has led to it.
pub const ASKING: &str = "CUDABOX_ASKING";

/// Even to print its version, cuda-gdb needs a `cuda-dbg` that no other user has made first.
pub fn unboxed(tool: &Path) -> (Command, Option<TempDir>) {
    let (mut command, private) = (Command::new(tool), tempfile::tempdir().ok());
    command.envs(private.iter().map(|directory| ("TMPDIR", directory.path())));
    (command, private)
}

pub const MEMOS: &str = "releases";

fn memo(path: &Path) -> Option<PathBuf> {
    let file = path.metadata().ok()?;
    let stamp = format!("{} {} {} {}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let key = Sha256::new().chain_update(path.as_os_str().as_bytes()).chain_update(stamp);
    Some(user::cache_dir().ok()?.join(MEMOS).join(hex::encode(&key.finalize()[..8])))
}

fn release_in(answer: &str) -> Option<Release> {
    answer.lines().find_map(|line| {
        let release = (line.strip_prefix("NVIDIA (R) cuda-gdb "))
            .or_else(|| line.strip_prefix("Cuda compilation tools, release "))
            .or_else(|| line.strip_suffix(" release")?.rsplit(' ').next())?;
        Release::leading(release)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_banners_of_each_generation() {
        for (answer, release) in [
            ("exec: /x/cuda-gdb-minimal --version\nNVIDIA (R) cuda-gdb 13.0\n", Some((13, 0))),
            ("NVIDIA (R) CUDA Debugger\n11.8 release\nGNU gdb (GDB) 12.1\n", Some((11, 8))),
            ("NVIDIA (R) CUDA Debugger\nCUDA Toolkit 12.2 release\n", Some((12, 2))),
            ("nvcc: NVIDIA (R)\nCuda compilation tools, release 12.9, V12.9.86\n", Some((12, 9))),
            ("GNU gdb (Debian 13.1-3) 13.1\n", None),
        ] {
            let release = release.map(|(major, minor)| Release(major, minor));
            assert_eq!(release_in(answer), release, "{answer}");
        }
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::text(&["NVIDIA (R) cuda-gdb 13.0\n", "CUDA Toolkit 12.2 release"], |answer| {
            assert!(release_in(answer).is_none() || answer.contains('.'));
        });
    }
}
