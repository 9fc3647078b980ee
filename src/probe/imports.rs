//! Finds what a box that runs an image needs from the host: the libraries for init (cudabox's own
//! executable, which is the box's first process), the driver's libraries, the user's account and
//! the project directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::driver::{self, Driver};
use super::libraries::{self, Environment};
use super::user;
use crate::error::Result;
use crate::sys::fs::{entries, file_name};

/// The driver's libraries for computing, debugging and video, by the start of their names.
const DRIVER_LIBRARIES: [&str; 17] = [
    "libcuda.so",
    "libcudadebugger.so",
    "libdxcore.so",
    "libnvcuvid.so",
    "libnvidia-allocator.so",
    "libnvidia-cfg.so",
    "libnvidia-compiler.so",
    "libnvidia-encode.so",
    "libnvidia-fatbinaryloader.so",
    "libnvidia-gpucomp.so",
    "libnvidia-ml.so",
    "libnvidia-nvvm",
    "libnvidia-opencl.so",
    "libnvidia-opticalflow.so",
    "libnvidia-pkcs11",
    "libnvidia-ptxjitcompiler.so",
    "libnvidia-tileiras.so",
];

#[derive(Debug, Default)]
pub struct Imports {
    /// cudabox's own dynamic loader, or `None` if cudabox is linked statically.
    pub loader: Option<PathBuf>,
    pub own_libraries: Vec<PathBuf>,
    /// Each file name of a driver library, and the real file that it refers to.
    pub driver: BTreeMap<String, PathBuf>,
    pub nvidia_smi: Option<PathBuf>,
    /// The user's line of `/etc/passwd`, up to the home directory.
    pub passwd_start: String,
    /// The text of the box's `/etc/group`.
    pub group: String,
}

impl Imports {
    pub fn probe(driver: Option<&Driver>) -> Result<Self> {
        let (cudabox, environment) =
            (crate::sys::fs::own_program()?, std::env::vars_os().collect());
        let (uid, gid) = (user::uid(), rustix::process::getegid());
        let name = user::name_of(uid);
        let groups = [gid].into_iter().chain(user::extra_groups());
        let groups =
            groups.map(|it| format!("{}:x:{}:{name}\n", user::group_name(it), it.as_raw()));
        Ok(Self {
            loader: libraries::loader_of(&cudabox),
            own_libraries: libraries::of(&cudabox, &Environment::new())?,
            driver: driver.map(|it| driver_libraries(it, &environment)).unwrap_or_default(),
            nvidia_smi: driver.and_then(|_| which::which("nvidia-smi").ok()?.canonicalize().ok()),
            passwd_start: format!("{name}:x:{uid}:{}::", gid.as_raw()),
            group: String::from_iter(groups) + "root:x:0:\nnogroup:x:65534:\n",
        })
    }
}

fn driver_libraries(driver: &Driver, environment: &Environment) -> BTreeMap<String, PathBuf> {
    // Debian installs them in two directories.
    let cuda = driver.library(driver::CUDA, environment);
    let directories = [cuda.as_deref().and_then(Path::parent), driver.directory.as_deref()];
    let named = directories.into_iter().flatten().flat_map(entries).filter_map(|path| {
        let name = file_name(&path);
        DRIVER_LIBRARIES.iter().any(|start| name.starts_with(start)).then_some(())?;
        Some((name, path.canonicalize().ok().filter(|real| libraries::is_elf(real))?))
    });
    named.collect()
}

/// The directory to mount in a box that runs an image: the directory of the project's configuration
/// file, or else the top of the Git repository, or else the working directory.
pub fn project_directory(of_config_file: Option<&Path>, cwd: &Path) -> PathBuf {
    of_config_file.or_else(|| repository(cwd)).unwrap_or(cwd).to_owned()
}

/// The top of the Git repository that contains a directory. A repository that is the whole home
/// directory is ignored, because it is not a project.
pub fn repository(directory: &Path) -> Option<&Path> {
    let mut above = directory.ancestors();
    above.find(|it| it.join(".git").exists() && dirs::home_dir().as_deref() != Some(it))
}
