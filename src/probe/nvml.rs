//! Queries NVML, NVIDIA's management library, about the driver and each GPU, with a timeout.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use nvml_wrapper::enum_wrappers::device::ComputeMode as NvmlComputeMode;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use super::driver::{self, Driver};
use super::gpu::{
    Capability, ComputeMode, Facts, Gpu, Mebibytes, Memory, Mig, Process, Release, Uuid,
};
use super::{pci, process};

/// The timeout for an answer from NVML. Waking a sleeping card takes a second or two.
pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Failure {
    Hung,
    Failed(NvmlError),
}

/// The driver, and its GPUs in index order.
pub fn read() -> Result<(Driver, Vec<Gpu>), Failure> {
    // A call into a hung driver cannot be cancelled, so each call runs on a thread that we need not
    // join.
    let (sender, opened) = mpsc::channel();
    thread::spawn(move || drop(sender.send(open())));
    let opened = opened.recv_timeout(TIMEOUT).map_err(|_| Failure::Hung)?;
    let (nvml, driver, count) = opened.map_err(Failure::Failed)?;

    let nvml = Arc::new(nvml);
    let (sender, answers) = mpsc::channel();
    for index in 0..count {
        let (nvml, sender) = (Arc::clone(&nvml), sender.clone());
        thread::spawn(move || {
            let answer = card(&nvml, index);
            // Drop NVML before answering, so that NVML is not still shutting down while cudabox
            // exits.
            drop(nvml);
            drop(sender.send(answer));
        });
    }
    drop(sender);
    let mut gpus: Vec<Gpu> = std::iter::from_fn(|| answers.recv_timeout(TIMEOUT).ok())
        .take(count as usize)
        .flatten()
        .collect();
    for index in 0..count {
        if !gpus.iter().any(|gpu| gpu.index == index) {
            let why = format!("NVML gave no answer in {} s", TIMEOUT.as_secs());
            gpus.push(unreadable_gpu(index, why));
        }
    }
    gpus.sort_by_key(|gpu| gpu.index);
    Ok((driver, gpus))
}

fn open() -> Result<(Nvml, Driver, u32), NvmlError> {
    let mut nvml = Nvml::init();
    for directory in driver::UNUSUAL_DIRECTORIES {
        if let Err(NvmlError::LibloadingError(_)) = nvml {
            nvml =
                Nvml::builder().lib_path(Path::new(directory).join(driver::NVML).as_ref()).init();
        }
    }
    let nvml = nvml?;
    let cuda = nvml.sys_cuda_driver_version()?.unsigned_abs();
    let driver = Driver {
        version: nvml.sys_driver_version()?,
        cuda: Release(cuda / 1000, cuda % 1000 / 10),
        directory: driver::directory_of_nvml(),
    };
    let count = nvml.device_count()?;
    Ok((nvml, driver, count))
}

fn unreadable_gpu(index: u32, why: String) -> Gpu {
    Gpu { index, uuid: None, name: "unknown".into(), pci: None, mig: None, facts: Err(why) }
}

/// A card, followed by its MIG instances.
fn card(nvml: &Nvml, index: u32) -> Vec<Gpu> {
    let device = match nvml.device_by_index(index) {
        Ok(device) => device,
        Err(error) => return vec![unreadable_gpu(index, format!("NVML cannot open it: {error}"))],
    };
    let pci = device.pci_info().ok().and_then(|pci| pci.bus_id.parse().ok());
    let facts = card_facts(&device).map(|facts| Facts {
        connectors: pci.map(pci::enabled_connectors).unwrap_or_default(),
        ..facts
    });
    let card = identify(&device, Gpu { pci, ..unreadable_gpu(index, String::new()) }, facts);
    let mut gpus = vec![card.clone()];
    if let Ok(facts @ Facts { partitioned: true, .. }) = &card.facts {
        // NVML counts slots, not instances, and some slots are empty.
        let slots = 0..device.mig_device_count().unwrap_or(0);
        gpus.extend(slots.filter_map(|slot| instance(&device, &card, facts, slot).ok()));
    }
    gpus
}

/// Adds the device's UUID, name and facts to `gpu`.
fn identify(device: &Device, gpu: Gpu, facts: Result<Facts, NvmlError>) -> Gpu {
    let uuid = device.uuid();
    Gpu {
        uuid: uuid.as_ref().ok().cloned().map(Uuid),
        name: device.name().unwrap_or(gpu.name),
        facts: uuid.and(facts).map_err(|error| format!("NVML cannot read it: {error}")),
        ..gpu
    }
}

fn card_facts(device: &Device) -> Result<Facts, NvmlError> {
    let capability = device.cuda_compute_capability()?;
    Ok(Facts {
        minor: supported(device.minor_number())?,
        capability: Capability(capability.major.unsigned_abs(), capability.minor.unsigned_abs()),
        memory: memory(device)?,
        display_active: supported(device.is_display_active())?,
        connectors: Vec::new(),
        compute_mode: match supported(device.compute_mode())? {
            None | Some(NvmlComputeMode::Default) => ComputeMode::Shared,
            Some(NvmlComputeMode::Prohibited) => ComputeMode::Prohibited,
            Some(_) => ComputeMode::Exclusive,
        },
        partitioned: supported(device.mig_mode())?.is_some_and(|mode| mode.current == 1),
        graphics: processes(
            device,
            device.running_graphics_processes(),
            Device::running_graphics_processes_v2,
        )?,
        compute: compute_processes(device)?,
    })
}

fn instance(parent: &Device, card: &Gpu, facts: &Facts, slot: u32) -> Result<Gpu, NvmlError> {
    let device = parent.mig_device_by_index(slot)?;
    let library = parent.nvml().lib();
    let (mut gpu_instance, mut compute_instance) = (0, 0);
    for (function, id) in [
        (&library.nvmlDeviceGetGpuInstanceId, &mut gpu_instance),
        (&library.nvmlDeviceGetComputeInstanceId, &mut compute_instance),
    ] {
        let function = nvml_sym(function.as_ref())?;
        // SAFETY: the handle is live while `device` is, and `id` is the one integer written.
        nvml_try(unsafe { function(device.handle(), id) })?;
    }
    let facts = memory(&device).and_then(|memory| {
        Ok(Facts {
            memory,
            partitioned: false,
            // An instance has no graphics processes, even if its card's list is unreadable.
            graphics: Some(Vec::new()),
            compute: compute_processes(&device)?,
            ..facts.clone()
        })
    });
    let mig = Some(Mig { slot, gpu_instance, compute_instance });
    Ok(identify(&device, Gpu { mig, ..card.clone() }, facts))
}

fn memory(device: &Device) -> Result<Option<Memory>, NvmlError> {
    Ok(supported(device.memory_info())?.map(|memory| Memory {
        free: Mebibytes::from_bytes(memory.free),
        total: Mebibytes::from_bytes(memory.total),
    }))
}

fn compute_processes(device: &Device) -> Result<Option<Vec<Process>>, NvmlError> {
    let current = device.running_compute_processes();
    processes(device, current, Device::running_compute_processes_v2)
}

fn processes<'nvml>(
    device: &Device<'nvml>,
    current: Result<Vec<ProcessInfo>, NvmlError>,
    before_driver_510: fn(&Device<'nvml>) -> Result<Vec<ProcessInfo>, NvmlError>,
) -> Result<Option<Vec<Process>>, NvmlError> {
    let list = match current {
        Err(NvmlError::FailedToLoadSymbol(_)) => before_driver_510(device),
        current => current,
    };
    let describe = |info: ProcessInfo| {
        let title = device.nvml().sys_process_name(info.pid, 4096).ok();
        Process {
            pid: info.pid,
            name: process::name(info.pid, title.as_deref()),
            user: process::owner(info.pid),
            memory: match info.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(Mebibytes::from_bytes(bytes)),
                UsedGpuMemory::Unavailable => None,
            },
        }
    };
    Ok(supported(list)?.map(|list| list.into_iter().map(describe).collect()))
}

/// `None` if the card does not support the query. Any other failure makes the card unusable.
fn supported<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(
            NvmlError::NotSupported
            | NvmlError::NoPermission
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_),
        ) => Ok(None),
        Err(error) => Err(error),
    }
}
