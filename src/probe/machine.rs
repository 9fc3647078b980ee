//! The machine's GPUs, telling a machine that has none from one whose driver is broken.

use std::process::Command;

use nvml_wrapper::error::NvmlError;

use super::devices;
use super::driver::Driver;
use super::gpu::Gpu;
use super::nvml::{self, Failure};
use super::pci::{self, Card, Vendor};
use crate::error::{Error, Result};
use crate::sys::fs::read_line;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Absent where there is no NVIDIA hardware.
    pub driver: Option<Driver>,
    pub gpus: Vec<Gpu>,
}

impl Machine {
    pub fn probe() -> Result<Self> {
        let mut answer = nvml::read();
        // A laptop that draws its desktop elsewhere has had no reason to load the module.
        if matches!(answer, Err(Failure::Failed(NvmlError::DriverNotLoaded)))
            && devices::modprobe(&[])
        {
            answer = nvml::read();
        }
        match answer {
            Ok((driver, gpus)) if !gpus.is_empty() => Ok(Self { driver: Some(driver), gpus }),
            Ok(_) => without_gpus(
                Error::new("the NVIDIA driver offers no GPU")
                    .hint("`dmesg | grep NVRM` shows why; in a container, pass a GPU into it"),
            ),
            Err(
                failure @ Failure::Failed(
                    NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded,
                ),
            ) => without_gpus(broken(&failure)),
            Err(failure) => Err(switched_off().unwrap_or(broken(&failure)).hint(WITHOUT_GPU)),
        }
    }
}

pub const WITHOUT_GPU: &str = "to work on host code alone, add --no-gpu";

/// Having no driver is a fault only where there is a card for it to drive.
fn without_gpus(fault: Error) -> Result<Machine> {
    let mut cards = pci::cards();
    cards.retain(|card| card.vendor == Vendor::Nvidia);
    let is_bound_to = |name| cards.iter().any(|card| card.driver.as_deref() == Some(name));
    // A card that is switched off may be gone from the bus.
    let fault = match switched_off() {
        Some(fault) => fault,
        None if cards.is_empty() => return Ok(Machine::default()),
        None if is_bound_to("nouveau") => Error::new("the nouveau driver has no CUDA")
            .hint("install NVIDIA's own driver from your distribution, then reboot"),
        None if is_bound_to("vfio-pci") => Error::new(
            "the card is set aside for a virtual machine",
        )
        .hint("debug inside that machine, or take the card out of vfio-pci's list and reboot"),
        None => fault,
    };
    Err(fault.causes(cards.iter().map(describe)).hint(WITHOUT_GPU))
}

/// The ways in which a hybrid laptop saves power.
fn switched_off() -> Option<Error> {
    const BBSWITCH: &str = "/proc/acpi/bbswitch";
    let off = Error::new("the NVIDIA card is switched off");
    if read_line(BBSWITCH).is_some_and(|state| state.ends_with("OFF")) {
        let hint = format!("switch it on with `echo ON | sudo tee {BBSWITCH}`; X need not use it");
        return Some(off.cause(format!("{BBSWITCH} says OFF")).hint(hint));
    }
    let mut query = Command::new(which::which("prime-select").ok()?);
    query.arg("query");
    let profile = String::from_utf8(crate::sys::command::output(query).ok()?).ok()?;
    ["intel", "integrated"].contains(&profile.trim()).then(|| {
        off.cause(format!("the PRIME profile is {}", profile.trim()))
            .hint("run `sudo prime-select on-demand` and reboot; the desktop stays where it is")
    })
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
