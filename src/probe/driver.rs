//! Describes the NVIDIA driver's version, and finds its libraries.

use std::fs;
use std::path::PathBuf;

use super::gpu::Release;
use super::libraries::{self, Environment};
use crate::error::Error;
use crate::sys::fs::file_name;

pub const NVML: &str = "libnvidia-ml.so.1";
pub const CUDA: &str = "libcuda.so.1";
pub const DEBUGGER: &str = "libcudadebugger.so.1";

/// Where NixOS and WSL2 keep the driver, outside the dynamic loader's search path.
pub const UNUSUAL_DIRECTORIES: [&str; 2] = ["/run/opengl-driver/lib", "/usr/lib/wsl/lib"];

#[derive(Clone, Debug)]
pub struct Driver {
    pub version: String,
    /// The newest CUDA release that it supports.
    pub cuda: Release,
    /// The directory that holds NVML and the driver's other libraries.
    pub directory: Option<PathBuf>,
}

impl Driver {
    /// Whether the debugger's back-end is a separate library. In older drivers the back-end is in
    /// `libcuda`.
    pub fn has_separate_debugger(&self) -> bool {
        self.cuda >= Release(11, 8)
    }

    /// The file that a program with this environment would load for the driver's library `name`.
    pub fn library(&self, name: &str, environment: &Environment) -> Option<PathBuf> {
        libraries::locate(name, environment).or_else(|| {
            Some(self.directory.as_ref()?.join(name)).filter(|path| libraries::is_elf(path))
        })
    }

    /// The error for a missing library of the driver.
    pub fn lacks(&self, name: &str) -> Error {
        let branch = self.version.split('.').next().unwrap_or_default();
        let (debian, ubuntu) = (name.replace(".so.", ""), format!("libnvidia-compute-{branch}"));
        Error::new(format!("the driver's {name} is missing or unreadable"))
            .cause(format!("it belongs to driver {}, not to the CUDA toolkit", self.version))
            .hint(format!("install it: {debian} on Debian, {ubuntu} on Ubuntu"))
            .hint("in a container, mount it in from the host, as the other driver files are")
    }
}

/// The directory that NVML was loaded from. Call this while NVML is loaded.
pub(super) fn directory_of_nvml() -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut files = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let nvml = files.find(|path| file_name(path).starts_with("libnvidia-ml.so"))?;
    nvml.parent().map(Into::into)
}
