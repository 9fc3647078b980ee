//! The machine's GPUs, telling a machine that has none from one whose driver is broken.

use nvml_wrapper::error::NvmlError;

use super::gpu::Gpu;
use super::nvml::{self, Driver, Failure};
use super::pci::{self, Card, Vendor};
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Absent where there is no NVIDIA hardware.
    pub driver: Option<Driver>,
    pub gpus: Vec<Gpu>,
}

impl Machine {
    pub fn probe() -> Result<Self> {
        match nvml::read() {
            Ok((driver, gpus)) if !gpus.is_empty() => Ok(Self { driver: Some(driver), gpus }),
            Ok(_) => without_gpus(
                Error::new("the NVIDIA driver offers no GPU")
                    .hint("`dmesg | grep NVRM` shows why; in a container, pass a GPU into it"),
            ),
            Err(failure) => match failure {
                Failure::Failed(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => {
                    without_gpus(broken(&failure))
                }
                _ => Err(broken(&failure).hint(WITHOUT_GPU)),
            },
        }
    }
}

const WITHOUT_GPU: &str = "to work on host code alone, add --no-gpu";

/// Having no driver is a fault only where there is a card for it to drive.
fn without_gpus(fault: Error) -> Result<Machine> {
    let mut cards = pci::cards();
    cards.retain(|card| card.vendor == Vendor::Nvidia);
    if cards.is_empty() {
        return Ok(Machine::default());
    }
    Err(fault.causes(cards.iter().map(describe)).hint(WITHOUT_GPU))
}

fn describe(card: &Card) -> String {
    let driver = card.driver.as_deref().unwrap_or("no driver");
    format!("the NVIDIA card at {} is bound to {driver}", card.address)
}

fn broken(failure: &Failure) -> Error {
    match failure {
        Failure::Hung => Error::new("the NVIDIA driver does not answer")
            .cause(format!("NVML was silent for {} s", nvml::PATIENCE.as_secs()))
            .hint("`dmesg | grep NVRM` shows why; a wedged driver usually needs a reboot"),
        Failure::Failed(NvmlError::LibloadingError(_)) => {
            Error::new("the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded")
                .hint("install NVIDIA's driver, or add its folder to LD_LIBRARY_PATH")
        }
        Failure::Failed(NvmlError::DriverNotLoaded) => {
            Error::new("the NVIDIA kernel module is not loaded")
                .hint("`sudo modprobe nvidia` loads it, or says what stands in the way")
        }
        Failure::Failed(NvmlError::LibRmVersionMismatch) => {
            Error::new("the NVIDIA driver's libraries do not match the running kernel module")
                .hint("the driver was upgraded since the last boot: reboot")
        }
        Failure::Failed(NvmlError::NoPermission) => {
            Error::new("you may not open the NVIDIA driver")
                .hint("ask to join the group that `ls -l /dev/nvidiactl` shows")
        }
        Failure::Failed(error) => Error::new("the NVIDIA driver does not work")
            .because(error)
            .hint("`nvidia-smi` and `dmesg | grep NVRM` show more"),
    }
}
