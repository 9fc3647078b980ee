//! Defines the facts that the driver reports about a GPU. `select::gpu` decides what they mean.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

/// A card, or a MIG instance of one.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// As `nvidia-smi` numbers it. MIG instances share their card's index.
    pub index: u32,
    pub uuid: Option<Uuid>,
    pub name: String,
    pub pci: Option<PciAddress>,
    pub mig: Option<Mig>,
    /// The facts, or the reason why NVML could not read them.
    pub facts: Result<Facts, String>,
}

impl Gpu {
    /// Such a card cannot use a `cuda-compat` driver.
    pub fn is_geforce(&self) -> bool {
        self.name.contains("GeForce")
    }

    /// What users type after `--gpu`: `1`, or `1:0` for a MIG instance.
    pub fn label(&self) -> String {
        match &self.mig {
            Some(mig) => format!("{}:{}", self.index, mig.slot),
            None => self.index.to_string(),
        }
    }
}

/// What NVML and sysfs report. `None` means that the card or the driver does not support the query.
#[derive(Clone, Debug)]
pub struct Facts {
    /// The N of `/dev/nvidiaN`. WSL2 has no such nodes.
    pub minor: Option<u32>,
    pub capability: Capability,
    pub memory: Option<Memory>,
    pub display_active: Option<bool>,
    /// The card's enabled DRM connectors, such as `HDMI-A-1`.
    pub connectors: Vec<String>,
    pub compute_mode: ComputeMode,
    /// MIG is on, so that only the card's instances can compute.
    pub partitioned: bool,
    pub graphics: Option<Vec<Process>>,
    pub compute: Option<Vec<Process>>,
}

/// Identifies one part of a card that is split with MIG (Multi-Instance GPU).
#[derive(Clone, Debug, Serialize)]
pub struct Mig {
    /// The instance's device number in `nvidia-smi -L`.
    pub slot: u32,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeMode {
    Shared,
    Exclusive,
    Prohibited,
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub free: Mebibytes,
    pub total: Mebibytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mebibytes(pub u64);

impl Mebibytes {
    pub fn from_bytes(bytes: u64) -> Self {
        Self(bytes >> 20)
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB", self.0)
    }
}

/// A process on a GPU. Its name and user are unknown where `/proc` hides it.
#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub user: Option<String>,
    #[serde(rename = "memory_mib")]
    pub memory: Option<Mebibytes>,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("a hidden process");
        write!(f, "{name} (pid {}", self.pid)?;
        if let Some(user) = &self.user {
            write!(f, ", user {user}")?;
        }
        match self.memory {
            Some(memory) => write!(f, ") holds {memory}"),
            None => write!(f, ") holds it"),
        }
    }
}

/// `GPU-…` or `MIG-…`: a GPU's identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Uuid(pub String);

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Compute capability, major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(pub u32, pub u32);

impl Capability {
    /// Maxwell cards need the driver's old debugger, which CUDA 13's drivers do not have.
    pub fn is_maxwell(self) -> bool {
        self.0 == 5
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Serialize for Capability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A major and a minor version, such as CUDA's 13.0 or glibc's 2.28.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release(pub u32, pub u32);

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Release {
    /// The release that `text` starts with, as in `13.0` or `12.9, V12.9.86`.
    pub fn parse_prefix(text: &str) -> Option<Self> {
        let (major, rest) = text.split_once('.')?;
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

/// The kernel's format, which is also the device's name in sysfs.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl Serialize for PciAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Accepts the formats of the kernel, of `nvidia-smi` and of `lspci`, which omits domain 0.
impl FromStr for PciAddress {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let byte = |digits| u8::from_str_radix(digits, 16).map_err(drop);
        let (rest, function) = text.split_once('.').ok_or(())?;
        let (rest, device) = rest.rsplit_once(':').ok_or(())?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Ok(Self {
            domain: u32::from_str_radix(domain, 16).map_err(drop)?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}
