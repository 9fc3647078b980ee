//! The locks under `images/`, and the place in the cache of each set of packages in them.

use std::ffi::CStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Cache;
use crate::config::Series;
use crate::error::{Context, Error, Result};
use crate::probe::gpu::Release;
use crate::select::toolchain::{PinnedTool, Platform};

#[derive(Deserialize)]
struct Lock {
    channel: &'static str,
    release: &'static str,
    glibc: &'static str,
    debugger: Vec<Package>,
    compiler: Vec<Package>,
    bubblewrap: Vec<Package>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Package {
    /// Its path within the channel.
    pub file: String,
    pub bytes: u64,
    pub sha256: String,
}

/// Packages that are installed together, and only once they are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageSet {
    Debugger,
    Compiler,
    Bubblewrap,
}

impl PackageSet {
    pub fn program(self) -> &'static str {
        match self {
            Self::Debugger => "cuda-gdb",
            Self::Compiler => "nvcc",
            Self::Bubblewrap => "bwrap",
        }
    }
}

/// A set of one lock, which may or may not be installed yet.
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
        const DAMAGED: &str = "this build of cudabox holds a damaged toolchain lock";
        let lock: Lock = serde_json::from_str(match series {
            Series::Cuda12 => include_str!("../../images/cuda-12.lock"),
            Series::Cuda13 => include_str!("../../images/cuda-13.lock"),
        })
        .context(DAMAGED)?;
        let packages = match set {
            PackageSet::Debugger => lock.debugger,
            PackageSet::Compiler => lock.compiler,
            PackageSet::Bubblewrap => lock.bubblewrap,
        };
        let release = |text| Release::leading(text).ok_or_else(|| Error::new(DAMAGED));

        // Conda packages are patched for their path, so a cache that has moved is no use.
        let cache = Cache::locate()?;
        let mut content = Sha256::new().chain_update(cache.toolchains().as_os_str().as_bytes());
        packages.iter().for_each(|package| content.update(&package.sha256));
        let name = format!("{}-{}", set.program(), hex::encode(&content.finalize()[..6]));
        Ok(Self {
            set,
            release: release(lock.release)?,
            channel: lock.channel,
            packages,
            prefix: cache.toolchains().join(name),
            cache,
            oldest_glibc: release(lock.glibc)?,
        })
    }

    /// For a host that has none.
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

    /// A prefix gets its name only once it is whole.
    pub fn is_installed(&self) -> bool {
        self.prefix.exists()
    }

    /// Tells this set of packages from any other.
    pub fn checksums(&self) -> String {
        self.packages.iter().map(|package| &*package.sha256).collect()
    }

    /// The facts that `select` chooses by.
    pub(super) fn as_candidate(&self) -> PinnedTool {
        let runs_here = this_platform().check(self.oldest_glibc);
        PinnedTool { release: self.release, is_installed: self.is_installed(), runs_here }
    }
}

fn this_platform() -> Platform {
    // SAFETY: glibc returns a pointer to a string constant.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let glibc = glibc.to_str().ok().and_then(Release::leading);
    Platform { is_x86_64: cfg!(target_arch = "x86_64"), glibc }
}

impl fmt::Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.set {
            PackageSet::Bubblewrap => f.write_str("bubblewrap"),
            set => write!(f, "{} {}", set.program(), self.release),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lock_holds_the_tools_of_its_series() {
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
