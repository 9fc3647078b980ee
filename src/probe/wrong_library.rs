//! Recognises a library that is found in place of one of the driver's own, and cannot work.

use std::path::Path;

use super::devices;
use super::driver::{CUDA, Driver, NVML, WSL_DIRECTORY};
use super::libraries::{self, Environment};
use crate::error::Error;
use crate::sys::fs::file_name;

/// The toolkit's stubs have under 100 kB, and the driver's libraries several MB.
const MAX_STUB_BYTES: u64 = 1 << 20;

/// Why the `libcuda` at `found` cannot work with this driver and these cards, if it cannot.
pub fn check_cuda(found: &Path, driver: &Driver, has_geforce: bool) -> Option<Error> {
    let real = found.canonicalize().ok()?;
    if driver.directory.as_deref() == real.parent() && !devices::is_wsl() {
        return None;
    }
    let is_small = real.metadata().is_ok_and(|it| it.len() < MAX_STUB_BYTES);
    let problem = match version_of(&real) {
        _ if is_stub(&real) => STUB.into(),
        _ if devices::is_wsl() && found.starts_with(WSL_DIRECTORY) => return None,
        _ if devices::is_wsl() => {
            let message = format!(
                "{} is a Linux driver's library, and WSL needs that of Windows",
                found.display()
            );
            return Some(Error::new(message).hint(format!(
                "remove the Linux driver's packages, so that the one in {WSL_DIRECTORY} is found"
            )));
        }
        None if is_small => STUB.into(),
        Some(version) if numbers(&version) < numbers(&driver.version) => {
            format!("belongs to driver {version}, and driver {} is running", driver.version)
        }
        Some(version) if version != driver.version && has_geforce => {
            format!(
                "belongs to driver {version}, and a GeForce card cannot use such a cuda-compat library"
            )
        }
        _ => return None,
    };
    Some(wrong(found, &problem))
}

/// The stub that explains why NVML has failed to start, if there is one. NVML loads `libcuda` too.
pub fn find_stub(environment: &Environment) -> Option<Error> {
    let mut found =
        [NVML, CUDA].into_iter().filter_map(|name| libraries::locate(name, environment));
    let stub = found.find(|path| path.canonicalize().is_ok_and(|real| is_stub(&real)))?;
    Some(wrong(&stub, STUB))
}

const STUB: &str = "is the toolkit's stub, which is only for linking";

fn wrong(found: &Path, problem: &str) -> Error {
    let directory = found.parent().unwrap_or(found).display();
    Error::new(format!("{} {problem}", found.display())).hint(format!(
        "remove {directory} from LD_LIBRARY_PATH, or from /etc/ld.so.conf.d if it is there"
    ))
}

fn is_stub(real: &Path) -> bool {
    real.parent().is_some_and(|directory| directory.ends_with("stubs"))
}

/// A real file's name ends in its driver's version, such as 580.95.05. A short ending, such as 1.1,
/// is not a driver's version.
pub fn version_of(real: &Path) -> Option<String> {
    Some(file_name(real).split_once(".so.")?.1.to_owned()).filter(|version| version.len() > 3)
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').filter_map(|number| number.parse().ok()).collect()
}
