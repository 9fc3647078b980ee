//! Which CUDA releases work with which drivers, GPUs and platforms.

use std::fmt;

use crate::probe::driver::Driver;
use crate::probe::gpu::{Capability, Release};

/// What a toolchain must work with. With no driver and no GPU, every release is compatible.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub driver: Option<Driver>,
    /// The compute capability of each GPU in the box.
    pub capabilities: Vec<Capability>,
    /// The tools will run in a container image, and not with the host's files.
    pub is_for_image: bool,
}

/// The processor and the C library of a machine.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    pub is_x86_64: bool,
    /// `None` if the version is unknown.
    pub glibc: Option<Release>,
}

/// Why a tool cannot be used. Its text continues a sentence that starts with the tool's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incompatibility {
    DriverTooOld { version: String, newest_cuda: u32 },
    GpuTooOld { gpu: Capability, oldest_supported: Capability },
    GpuTooNew { gpu: Capability, needed: Release },
    GpuUnknown(Capability),
    NotX86_64,
    GlibcTooOld { found: Release, needed: Release },
}

/// The first CUDA release that supports each GPU generation. The newest generation comes first.
const FIRST_SUPPORTED: [(Capability, Release); 12] = [
    (Capability(12, 1), Release(12, 9)),
    (Capability(12, 0), Release(12, 8)),
    (Capability(11, 0), Release(13, 0)),
    (Capability(10, 3), Release(12, 9)),
    (Capability(10, 1), Release(12, 8)),
    (Capability(10, 0), Release(12, 8)),
    (Capability(8, 9), Release(11, 8)),
    (Capability(8, 6), Release(11, 1)),
    (Capability(8, 0), Release(11, 0)),
    (Capability(7, 5), Release(10, 0)),
    (Capability(7, 0), Release(9, 0)),
    (Capability(6, 0), Release(8, 0)),
];

/// The newest release for which the table is complete.
const NEWEST_KNOWN: Release = Release(13, 2);

impl Target {
    /// Checks that the tools of a CUDA release work with the driver and with every GPU.
    pub fn check(&self, release: Release) -> Result<(), Incompatibility> {
        // Only the major release matters: a driver for CUDA 12.0 also runs the tools of 12.9.
        if let Some(driver) = self.driver.as_ref().filter(|driver| driver.cuda.0 < release.0) {
            let (version, newest_cuda) = (driver.version.clone(), driver.cuda.0);
            return Err(Incompatibility::DriverTooOld { version, newest_cuda });
        }
        self.capabilities.iter().try_for_each(|&gpu| check_gpu(gpu, release))
    }
}

fn check_gpu(gpu: Capability, release: Release) -> Result<(), Incompatibility> {
    let oldest_supported = match release.0 {
        13.. => Capability(7, 5),
        12 => Capability(5, 0),
        11 => Capability(3, 5),
        9 | 10 => Capability(3, 0),
        _ => Capability(0, 0),
    };
    if gpu < oldest_supported {
        return Err(Incompatibility::GpuTooOld { gpu, oldest_supported });
    }
    // Since Blackwell, each minor version of a GPU has needed a new release.
    if gpu.0 >= 10
        && release <= NEWEST_KNOWN
        && FIRST_SUPPORTED.iter().all(|(known, _)| gpu != *known)
    {
        return Err(Incompatibility::GpuUnknown(gpu));
    }
    match FIRST_SUPPORTED.iter().find(|(generation, _)| gpu >= *generation) {
        Some(&(_, needed)) if release < needed => Err(Incompatibility::GpuTooNew { gpu, needed }),
        _ => Ok(()),
    }
}

impl Platform {
    /// Checks that this platform can run the pinned (downloaded) tools, which need glibc `needed`
    /// or later.
    pub fn check(self, needed: Release) -> Result<(), Incompatibility> {
        match self.glibc {
            _ if !self.is_x86_64 => Err(Incompatibility::NotX86_64),
            Some(found) if found < needed => Err(Incompatibility::GlibcTooOld { found, needed }),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Incompatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DriverTooOld { version, newest_cuda } => write!(
                f,
                "is too new for driver {version}, which supports up to CUDA {newest_cuda}"
            ),
            Self::GpuTooOld { gpu, oldest_supported } => write!(
                f,
                "is too new for compute capability {gpu}: it supports {oldest_supported} and later"
            ),
            Self::GpuTooNew { gpu, needed } => {
                write!(f, "is too old for compute capability {gpu}, which needs CUDA {needed}")
            }
            Self::GpuUnknown(gpu) => write!(
                f,
                "is too old for compute capability {gpu}, which came after CUDA {NEWEST_KNOWN}"
            ),
            Self::NotX86_64 => f.write_str("runs only on x86-64"),
            Self::GlibcTooOld { found, needed } => {
                write!(f, "needs glibc {needed}, but this machine has {found}")
            }
        }
    }
}
