//! Reads facts about graphics cards from sysfs. Where sysfs is missing, the results are empty.

use std::fs;
use std::path::PathBuf;

use super::gpu::PciAddress;
use crate::sys::fs::{entries, file_name, read_line};

const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Intel,
    Amd,
    Other,
}

/// A display or 3D controller from any vendor.
#[derive(Clone, Debug)]
pub struct Card {
    pub address: PciAddress,
    pub vendor: Vendor,
    /// The kernel driver bound to it, such as `nvidia`, `nouveau` or `vfio-pci`.
    pub driver: Option<String>,
}

pub fn cards() -> Vec<Card> {
    let card = |device: PathBuf| {
        read_line(device.join("class"))?.strip_prefix("0x03")?;
        let driver = fs::read_link(device.join("driver")).ok();
        Some(Card {
            address: file_name(&device).parse().ok()?,
            vendor: match read_line(device.join("vendor"))?.as_str() {
                "0x10de" => Vendor::Nvidia,
                "0x8086" => Vendor::Intel,
                "0x1002" => Vendor::Amd,
                _ => Vendor::Other,
            },
            driver: driver.as_deref().map(file_name),
        })
    };
    entries(DEVICES).into_iter().filter_map(card).collect()
}

/// An Intel or AMD card, which could drive the display instead of NVIDIA's.
pub fn integrated() -> Option<Card> {
    cards().into_iter().find(|card| matches!(card.vendor, Vendor::Intel | Vendor::Amd))
}

/// The connectors through which a card is driving a screen, such as `DP-1`.
pub fn enabled_connectors(address: PciAddress) -> Vec<String> {
    entries(format!("{DEVICES}/{address}/drm"))
        .into_iter()
        .flat_map(entries)
        .filter(|connector| read_line(connector.join("enabled")).is_some_and(|it| it == "enabled"))
        .filter_map(|connector| Some(file_name(&connector).split_once('-')?.1.to_owned()))
        .collect()
}
