//! Defines which GPUs a launch asks for, and which ones the administrator allows.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::probe::gpu::{Gpu, PciAddress};

/// The GPUs that a launch asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Request {
    /// The user did not say: one GPU, or those that `CUDA_VISIBLE_DEVICES` lists.
    #[default]
    Unstated,
    None,
    Count(Count),
    Named(Vec<GpuId>),
}

/// The value of `--gpu-count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Exactly(NonZeroUsize),
    All,
}

impl FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(count) => Ok(Self::Exactly(count)),
            Err(_) if text.eq_ignore_ascii_case("all") => Ok(Self::All),
            Err(_) => Err("expected a number from 1 up, or all"),
        }
    }
}

/// The limits that the administrator has set in the system's file.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The only GPUs that a box may get. `None` allows all.
    pub gpus: Option<Vec<GpuId>>,
    pub max_gpus_per_user: Option<usize>,
    pub max_idle_timeout: Option<super::TimeLimit>,
}

/// One GPU, as `--gpu` or `CUDA_VISIBLE_DEVICES` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuId {
    Index(u32),
    /// A card's index and the slot of one of its MIG instances.
    Instance(u32, u32),
    /// A UUID or the start of one.
    Uuid(String),
    Pci(PciAddress),
}

impl GpuId {
    /// Whether this names exactly that card or MIG instance.
    pub fn matches(&self, gpu: &Gpu) -> bool {
        let slot = gpu.mig.as_ref().map(|mig| mig.slot);
        match self {
            Self::Index(index) => gpu.index == *index && slot.is_none(),
            Self::Instance(index, wanted) => gpu.index == *index && slot == Some(*wanted),
            Self::Pci(address) => gpu.pci == Some(*address) && slot.is_none(),
            Self::Uuid(prefix) => gpu.uuid.as_ref().is_some_and(|uuid| {
                let (uuid, prefix) = (uuid.0.to_lowercase(), prefix.to_lowercase());
                let digits = uuid.split_once('-').map_or("", |(_, digits)| digits);
                uuid.starts_with(&prefix) || digits.starts_with(&prefix)
            }),
        }
    }

    /// Whether this names the GPU, or the card that it is an instance of.
    pub fn covers(&self, gpu: &Gpu, all: &[Gpu]) -> bool {
        let card = all.iter().find(|card| card.index == gpu.index);
        self.matches(gpu) || card.is_some_and(|card| self.matches(card))
    }
}

impl FromStr for GpuId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("all") {
            return Err("for every GPU, write --gpu-count all".into());
        }
        let instance = || {
            let (index, slot) = text.split_once(':')?;
            Some(Self::Instance(index.parse().ok()?, slot.parse().ok()?))
        };
        let uuid = || {
            let lower = text.to_lowercase();
            let digits = lower.trim_start_matches("mig-").trim_start_matches("gpu-");
            let valid = digits.starts_with(|c: char| c.is_ascii_hexdigit())
                && digits.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            valid.then(|| Self::Uuid(text.to_owned()))
        };
        (text.parse().ok().map(Self::Index))
            .or_else(instance)
            .or_else(|| text.parse().ok().map(Self::Pci))
            .or_else(uuid)
            .ok_or_else(|| "expected a GPU's index, UUID or PCI address".to_owned())
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Instance(index, slot) => write!(f, "{index}:{slot}"),
            Self::Uuid(prefix) => prefix.fmt(f),
            Self::Pci(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_of_an_id_print_as_text_that_parses_to_the_same_id() {
        crate::fuzz::text(&["1", "0:2", "GPU-3f2a-01", "00000000:4B:00.0"], |text| {
            if let Ok(id) = text.parse::<GpuId>() {
                assert_eq!(id.to_string().parse(), Ok(id));
            }
        });
    }
}
