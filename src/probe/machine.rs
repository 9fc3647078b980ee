//! Finds the machine's GPUs, and distinguishes a machine with no GPU from a machine with a broken
//! driver.

use std::path::Path;
use std::process::Command;

use nvml_wrapper::error::NvmlError;

use super::driver::{Driver, NVML, WSL_DIRECTORY, WSL_HINT};
use super::gpu::{Facts, Gpu, Process};
use super::nvml::{self, Failure};
use super::pci::{self, Card, Vendor};
use super::{devices, wrong_library};
use crate::error::{Error, Result};
use crate::sys::fs::read_line;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// `None` if there is no NVIDIA hardware.
    pub driver: Option<Driver>,
    pub gpus: Vec<Gpu>,
}

impl Machine {
    pub fn probe() -> Result<Self> {
        if devices::is_jetson() {
            return Ok(Self::default());
        }
        let mut answer = nvml::read();
        if let Err(Failure::Failed(_)) = answer
            && let Some(error) = wrong_library::find_stub(&std::env::vars_os().collect())
            && devices::control().exists()
        {
            return Err(error.hint(NO_GPU_HINT));
        }
        // A laptop whose desktop runs on the integrated GPU may not have loaded the module yet.
        if matches!(answer, Err(Failure::Failed(NvmlError::DriverNotLoaded)))
            && devices::modprobe(&[])
        {
            answer = nvml::read();
        }
        match answer {
            Ok((driver, mut gpus)) if !gpus.is_empty() => {
                gpus.iter_mut().filter(|_| devices::is_wsl()).for_each(remove_wslg);
                Ok(Self { driver: Some(driver), gpus })
            }
            Ok(_) => diagnose_missing_driver(
                Error::new("the NVIDIA driver reports no GPU")
                    .hint("`dmesg | grep NVRM` shows why; in a container, pass a GPU into it"),
            ),
            Err(
                failure @ Failure::Failed(
                    NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded,
                ),
            ) => diagnose_missing_driver(driver_error(&failure)),
            Err(failure) => Err(switched_off().unwrap_or(driver_error(&failure)).hint(NO_GPU_HINT)),
        }
    }
}

/// WSLg lists its X server on every card, with no memory figure, even if the card has no monitor.
fn remove_wslg(gpu: &mut Gpu) {
    let is_wslg = |it: &Process| {
        it.memory.is_none() && it.name.as_deref().is_none_or(|name| name == "Xwayland")
    };
    if let Ok(Facts { graphics: Some(graphics), compute, .. }) = &mut gpu.facts {
        let servers: Vec<_> = graphics.extract_if(.., |it| is_wslg(it)).map(|it| it.pid).collect();
        compute.iter_mut().for_each(|list| list.retain(|it| !servers.contains(&it.pid)));
    }
}

pub const NO_GPU_HINT: &str = "to work on host code alone, add --no-gpu";

/// A missing driver is an error only if the machine has an NVIDIA card.
fn diagnose_missing_driver(error: Error) -> Result<Machine> {
    let mut cards = pci::cards();
    cards.retain(|card| card.vendor == Vendor::Nvidia);
    let is_bound_to = |name| cards.iter().any(|card| card.driver.as_deref() == Some(name));
    // A card that is switched off may not appear on the PCI bus.
    let error = match switched_off() {
        Some(error) => error,
        // WSL shows no NVIDIA card on its PCI bus, but has this library only for such a card.
        None if devices::is_wsl() && Path::new(WSL_DIRECTORY).join(NVML).exists() => error,
        None if cards.is_empty() => return Ok(Machine::default()),
        None if is_bound_to("nouveau") => Error::new("the nouveau driver has no CUDA")
            .hint("install NVIDIA's own driver from your distribution, then reboot"),
        None if is_bound_to("vfio-pci") => Error::new("the card is reserved for a virtual machine")
            .hint("debug inside that machine, or remove the card from vfio-pci's list and reboot"),
        None => error,
    };
    Err(error.causes(cards.iter().map(describe)).hint(NO_GPU_HINT))
}

/// An error if a laptop with two GPUs has switched off the NVIDIA card to save power.
fn switched_off() -> Option<Error> {
    const BBSWITCH: &str = "/proc/acpi/bbswitch";
    let off = Error::new("the NVIDIA card is switched off");
    if read_line(BBSWITCH).is_some_and(|state| state.ends_with("OFF")) {
        let hint = format!(
            "switch it on with `echo ON | sudo tee {BBSWITCH}`; the desktop does not have to use it"
        );
        return Some(off.cause(format!("{BBSWITCH} says OFF")).hint(hint));
    }
    let mut query = Command::new(which::which("prime-select").ok()?);
    query.arg("query");
    let profile = String::from_utf8(crate::sys::command::output(query).ok()?).ok()?;
    ["intel", "integrated"].contains(&profile.trim()).then(|| {
        off.cause(format!("the PRIME profile is {}", profile.trim())).hint(
            "run `sudo prime-select on-demand` and reboot; the desktop stays on the integrated GPU",
        )
    })
}

fn describe(card: &Card) -> String {
    let driver = card.driver.as_deref().unwrap_or("no driver");
    format!("the NVIDIA card at {} is bound to {driver}", card.address)
}

fn driver_error(failure: &Failure) -> Error {
    let error = linux_driver_error(failure);
    if devices::is_wsl() { Error { hints: vec![WSL_HINT.into()], ..error } } else { error }
}

fn linux_driver_error(failure: &Failure) -> Error {
    match failure {
        Failure::Hung => Error::new("the NVIDIA driver does not answer")
            .cause(format!("NVML gave no answer for {} s", nvml::TIMEOUT.as_secs()))
            .hint("`dmesg | grep NVRM` shows why; a hung driver usually needs a reboot"),
        Failure::Failed(NvmlError::LibloadingError(_)) => {
            Error::new("the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded")
                .hint("install NVIDIA's driver, or add the library's folder to LD_LIBRARY_PATH")
        }
        Failure::Failed(NvmlError::DriverNotLoaded) => {
            Error::new("the NVIDIA kernel module is not loaded")
                .hint("`sudo modprobe nvidia` loads it, or says why it cannot")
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
            .caused_by(error)
            .hint("`nvidia-smi` and `dmesg | grep NVRM` show more"),
    }
}
