//! Reads the lock files `images/cuda-*.lock`, which pin each tool to exact conda packages.

use std::ffi::CStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Cache;
use crate::config::Series;
use crate::error::{Context, Error, Result};
use crate::probe::gpu::Release;
use crate::select::toolchain::{PinnedTool, Platform};

#[derive(Deserialize)]
struct LockFile {
    channel: &'static str,
    release: &'static str,
    /// The oldest version of glibc that the packages run on.
    glibc: &'static str,
    debugger: Vec<Package>,
    compiler: Vec<Package>,
    host_compiler: Vec<Package>,
    bubblewrap: Vec<Package>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Package {
    /// Its path within the channel.
    pub file: String,
    pub bytes: u64,
    pub sha256: String,
}

/// Packages that are installed together, when their program is first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageSet {
    Debugger,
    Compiler,
    HostCompiler,
    Bubblewrap,
}

impl PackageSet {
    pub fn program(self) -> &'static str {
        match self {
            Self::Debugger => "cuda-gdb",
            Self::Compiler => "nvcc",
            Self::HostCompiler => "x86_64-conda-linux-gnu-g++",
            Self::Bubblewrap => "bwrap",
        }
    }
}

/// One set of packages from one lock file. It may not be installed yet.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub(super) set: PackageSet,
    pub release: Release,
    pub(super) channel: &'static str,
    pub(super) packages: Vec<Package>,
    pub(super) cache: Cache,
    pub(super) prefix: PathBuf,
    oldest_glibc: Release,
}

impl Pinned {
    pub(super) fn new(series: Series, set: PackageSet) -> Result<Self> {
        const DAMAGED: &str = "this build of cudabox contains a damaged toolchain lock file";
        let lock: LockFile = serde_json::from_str(match series {
            Series::Cuda12 => include_str!("../../images/cuda-12.lock"),
            Series::Cuda13 => include_str!("../../images/cuda-13.lock"),
        })
        .context(DAMAGED)?;
        let packages = match set {
            PackageSet::Debugger => lock.debugger,
            PackageSet::Compiler => lock.compiler,
            PackageSet::HostCompiler => lock.host_compiler,
            PackageSet::Bubblewrap => lock.bubblewrap,
        };
        let release = |text| Release::parse_prefix(text).ok_or_else(|| Error::new(DAMAGED));
        let cache = Cache::locate()?;
        Ok(Self {
            set,
            release: release(lock.release)?,
            channel: lock.channel,
            prefix: prefix_in(&cache.toolchains(), set, &packages),
            packages,
            cache,
            oldest_glibc: release(lock.glibc)?,
        })
    }

    /// The C++ compiler and C library that work with each pinned nvcc.
    pub fn host_compiler() -> Result<Self> {
        Self::new(Series::Cuda13, PackageSet::HostCompiler)
    }

    /// The pinned bubblewrap, for a host that has no `bwrap`.
    pub fn bubblewrap() -> Result<Self> {
        let pinned = Self::new(Series::Cuda13, PackageSet::Bubblewrap)?;
        match this_platform().check(pinned.oldest_glibc) {
            Ok(()) => Ok(pinned),
            Err(why) => Err(Error::new(format!("the pinned bubblewrap {why}"))),
        }
    }

    pub fn program(&self) -> PathBuf {
        self.prefix.join("bin").join(self.set.program())
    }

    /// An installation renames the prefix (the set's directory) into place as its last step, so an
    /// existing prefix is complete.
    pub fn is_installed(&self) -> bool {
        self.prefix.exists()
    }

    /// The checksums of all the packages, joined. They identify this set.
    pub fn checksums(&self) -> String {
        self.packages.iter().map(|package| &*package.sha256).collect()
    }

    /// The facts that `select::toolchain` needs.
    pub(super) fn as_candidate(&self) -> PinnedTool {
        let runs_here = this_platform().check(self.oldest_glibc);
        PinnedTool { release: self.release, is_installed: self.is_installed(), runs_here }
    }
}

/// The packages contain the path of their prefix, so they do not work in a cache that has moved.
/// The prefix's name therefore depends on the cache's path as well as on the packages.
fn prefix_in(toolchains: &Path, set: PackageSet, packages: &[Package]) -> PathBuf {
    let mut digest = Sha256::new().chain_update(toolchains.as_os_str().as_bytes());
    packages.iter().for_each(|package| digest.update(&package.sha256));
    toolchains.join(format!("{}-{}", set.program(), hex::encode(&digest.finalize()[..6])))
}

fn this_platform() -> Platform {
    // SAFETY: glibc returns a pointer to a string constant.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let glibc = glibc.to_str().ok().and_then(Release::parse_prefix);
    Platform { is_x86_64: cfg!(target_arch = "x86_64"), glibc }
}

impl fmt::Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.set {
            PackageSet::Bubblewrap => f.write_str("bubblewrap"),
            PackageSet::HostCompiler => f.write_str("a C++ compiler for nvcc"),
            set => write!(f, "{} {}", set.program(), self.release),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_has_the_name_that_earlier_releases_gave_it() {
        let packages =
            ["aa", "bb"].map(|it| Package { file: "a".into(), bytes: 1, sha256: it.into() });
        let prefix = prefix_in("/cache/toolchains".as_ref(), PackageSet::Debugger, &packages);
        assert_eq!(prefix, Path::new("/cache/toolchains/cuda-gdb-2f0dd2719c70"));
    }

    #[test]
    fn each_lock_file_has_the_tools_of_its_series() {
        for (series, major) in [(Series::Cuda12, 12), (Series::Cuda13, 13)] {
            let debugger = Pinned::new(series, PackageSet::Debugger).unwrap();
            assert_eq!(debugger.release.0, major);
            for name in ["cuda-gdb", "cuda-sanitizer-api", "cuda-cuobjdump", "cuda-nvdisasm"] {
                let start = format!("linux-64/{name}-{}.", debugger.release);
                assert!(debugger.packages.iter().any(|it| it.file.starts_with(&start)), "{start}");
            }
        }
    }
}
