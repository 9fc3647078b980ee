//! Describes the NVIDIA driver's version, and finds its libraries.

use std::fs;
use std::path::{Path, PathBuf};

use libloading::Library;

use super::gpu::{Gpu, Release};
use super::libraries::{self, Environment};
use super::{devices, wrong_library};
use crate::error::{Context, Error, Result};
use crate::sys::fs::file_name;

pub const NVML: &str = "libnvidia-ml.so.1";
pub const CUDA: &str = "libcuda.so.1";
pub const DEBUGGER: &str = "libcudadebugger.so.1";

/// Where NixOS and WSL2 keep the driver, outside the dynamic loader's search path.
pub const UNUSUAL_DIRECTORIES: [&str; 2] = ["/run/opengl-driver/lib", WSL_DIRECTORY];
pub const WSL_DIRECTORY: &str = "/usr/lib/wsl/lib";
pub const WSL_HINT: &str =
    "update the NVIDIA driver in Windows and run `wsl --shutdown`; install no Linux driver in WSL";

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

    /// Why the `libcuda` that a program would load cannot work, if it cannot.
    pub fn check_cuda(&self, environment: &Environment, gpus: &[&Gpu]) -> Option<Error> {
        let has_geforce = gpus.iter().any(|gpu| gpu.is_geforce());
        wrong_library::check_cuda(&self.library(CUDA, environment)?, self, has_geforce)
    }

    /// The error for a missing library of the driver.
    pub fn lacks(&self, name: &str) -> Error {
        let branch = self.version.split('.').next().unwrap_or_default();
        let (debian, ubuntu) = (name.replace(".so.", ""), format!("libnvidia-compute-{branch}"));
        let error = Error::new(format!("the driver's {name} is missing or unreadable"))
            .cause(format!("it belongs to driver {}, not to the CUDA toolkit", self.version));
        if devices::is_wsl() {
            return error.hint(WSL_HINT);
        }
        error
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

/// The library is never unloaded, because it starts threads.
pub fn load_cuda() -> Result<&'static Library> {
    let unusual = UNUSUAL_DIRECTORIES.map(|it| Path::new(it).join(CUDA));
    let path = unusual.into_iter().find(|it| it.exists()).unwrap_or_else(|| CUDA.into());
    // SAFETY: the driver's library is made to be loaded in this way.
    let library = unsafe { Library::new(path) }.context("cannot load the CUDA driver")?;
    Ok(Box::leak(library.into()))
}

/// Calls a function of the driver API, given each argument's type and value. Returns from the
/// caller if it fails.
macro_rules! call {
    ($cuda:expr, $name:literal $(, $type:ty: $value:expr)*) => {{
        use $crate::error::{Context, Error};
        // SAFETY: each caller gives the signature that `cuda.h` declares for that name, and passes
        // pointers that are live or, where the API allows it, null.
        let status = unsafe {
            let function = $cuda.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes());
            function.context("the CUDA driver is incomplete")?($($value),*)
        };
        if status != 0 {
            return Err(Error::new(format!("{} failed with CUDA error {status}", $name)));
        }
    }};
}
pub(crate) use call;
