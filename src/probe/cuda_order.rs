//! Asks CUDA which cards the numbers in `CUDA_VISIBLE_DEVICES` stand for.
//!
//! By default CUDA numbers the fastest card first, and NVML numbers cards by their PCI addresses.
//! The two orders differ only if the cards are of different models.

use std::env;
use std::ffi::c_int;
use std::sync::OnceLock;

use super::driver::{call, load_cuda};
use super::gpu::Gpu;
use super::slurm;
use crate::error::Result;
use crate::sys::command::{output, own_executable};

/// The hidden verb that prints [`visible_uuids`]. Starting CUDA starts threads and opens every GPU,
/// so that is done in another process.
pub const VERB: &str = "box-cuda-order";

/// The value of `CUDA_VISIBLE_DEVICES`, with UUIDs in place of numbers that NVML would read
/// differently.
pub fn in_nvml_terms(value: &str, gpus: &[Gpu]) -> String {
    static ANSWER: OnceLock<Option<String>> = OnceLock::new();
    let has_number = value.split(',').any(|entry| entry.trim().parse::<u32>().is_ok());
    // Slurm writes NVML's numbers, whatever CUDA makes of them.
    let may_differ = has_number
        && gpus.iter().all(|gpu| gpu.mig.is_none())
        && !are_alike(gpus.iter().filter(|gpu| gpu.facts.is_ok()))
        && env::var_os("CUDA_DEVICE_ORDER").is_none_or(|order| order != "PCI_BUS_ID")
        && slurm::job_id().is_none();
    let ask = || {
        let printed = String::from_utf8(output(own_executable(VERB)).ok()?).ok()?;
        printed.lines().find(|line| line.starts_with("GPU-")).map(Into::into)
    };
    may_differ.then(|| ANSWER.get_or_init(ask).clone()).flatten().unwrap_or_else(|| value.into())
}

pub fn are_alike<'a>(mut gpus: impl Iterator<Item = &'a Gpu>) -> bool {
    gpus.next().is_none_or(|first| gpus.all(|gpu| gpu.name == first.name))
}

/// The UUIDs of the cards that CUDA shows to this process, in its order, with commas between them.
pub fn visible_uuids() -> Result<String> {
    let (cuda, mut count) = (load_cuda()?, 0);
    call!(cuda, "cuInit", u32: 0);
    call!(cuda, "cuDeviceGetCount", *mut c_int: &mut count);
    let uuid_of = |number| {
        let (mut device, mut bytes) = (0, [0; 16]);
        call!(cuda, "cuDeviceGet", *mut c_int: &mut device, c_int: number);
        call!(cuda, "cuDeviceGetUuid", *mut [u8; 16]: &mut bytes, c_int: device);
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex::encode(&bytes[range]));
        Ok(format!("GPU-{}", groups.join("-")))
    };
    Ok((0..count).map(uuid_of).collect::<Result<Vec<_>>>()?.join(","))
}
