//! The notes that a launch prints after its first line: anything about the box that the user might
//! not expect.

use std::ffi::OsStr;

use super::environment::{LIBRARY_PATH, VISIBLE_DEVICES};
use super::{Placement, PlanInputs};
use crate::config::RuntimeChoice;
use crate::probe::facts::HostFacts;
use crate::probe::slurm::RANKS;
use crate::select::gpu::{GpuStatus, Preemption};

pub(super) fn about_box(inputs: &PlanInputs, facts: &HostFacts) -> Vec<String> {
    let mut notes = match inputs.placement {
        Placement::Nested => vec!["this runs inside another session, and uses its GPUs".into()],
        _ => about_gpus(inputs, facts),
    };
    notes.extend(inputs.warnings.clone());
    notes.extend(about_newer_image(inputs));
    if inputs.runtime == RuntimeChoice::None && inputs.placement != Placement::Nested {
        notes.push(match inputs.obstacle {
            Some(_) => {
                "no box can be made here, and there is no other GPU to hide; /tmp is the host's"
                    .into()
            }
            None => "there is no box: devices are not hidden, and /tmp is the host's".into(),
        });
    }
    notes
}

/// CUDA starts only with a driver of its own series or a later one.
fn about_newer_image(inputs: &PlanInputs) -> Option<String> {
    let (environment, driver) = (&inputs.image.as_ref()?.image.environment, inputs.driver?);
    let variable = |name: &str| environment.get(OsStr::new(name))?.to_str();
    let series: u32 = variable("CUDA_VERSION")?.split('.').next()?.parse().ok()?;
    // NVIDIA's framework images keep the libraries one directory deeper.
    let compat = variable("_CUDA_COMPAT_PATH")
        .map_or("/usr/local/cuda/compat".into(), |it| format!("{it}/lib.real"));
    let list = variable(LIBRARY_PATH).map_or(compat.clone(), |rest| format!("{compat}:{rest}"));
    let remedy = match inputs.gpus.gpus().iter().any(|gpu| gpu.is_geforce()) {
        true => format!("update the driver, or use an image with CUDA {}", driver.0),
        false => format!("to use the image's cuda-compat driver, add --env {LIBRARY_PATH}={list}"),
    };
    (series > driver.0 && !inputs.has_own_library_path()).then(|| {
        format!("the image has CUDA {series}, and the driver supports only {driver}; {remedy}")
    })
}

fn about_gpus(inputs: &PlanInputs, facts: &HostFacts) -> Vec<String> {
    let mut notes = Vec::new();
    let statuses = inputs.gpus.statuses();
    let wants_gpu = inputs.settings.wants_gpu();
    if inputs.wants_jetson(facts) {
        notes.push(match inputs.has_namespaces() {
            true => "a box hides this Jetson's GPU: to use it, add --runtime none".into(),
            false => "this is a Jetson: its GPU stays visible, and is not leased".into(),
        });
    } else if statuses.is_empty() && wants_gpu {
        let why = match inputs.environment.get(OsStr::new(VISIBLE_DEVICES)) {
            Some(_) => "no NVIDIA GPU is visible under CUDA_VISIBLE_DEVICES",
            None => "this machine has no NVIDIA GPU",
        };
        notes.push(format!("{why}, so the box has none: only host code can run"));
    }
    if facts.is_wsl && !statuses.is_empty() {
        notes.push("WSL2 cannot hide a GPU: only CUDA_VISIBLE_DEVICES keeps others out".into());
    }
    let rank_count = |(_, name): (&str, &str)| inputs.variable(name)?.to_str()?.parse().ok();
    if let Some(ranks @ 2u32..) = RANKS.into_iter().find_map(rank_count) {
        notes.push(format!(
            "this is one of {ranks} ranks, each in a box of its own; to have them share one, \
             put cudabox first: cudabox run --gpu-count {ranks} mpirun ..."
        ));
    }
    notes.extend(statuses.iter().flat_map(about_gpu));
    notes
}

fn about_gpu(status: &GpuStatus) -> Vec<String> {
    let gpu = status.gpu.label();
    let mut notes = Vec::from_iter(status.preemption.map(|preemption| {
        let how = match preemption {
            Preemption::Software => "software preemption is on, and ",
            _ => "",
        };
        format!(
            "GPU {gpu} drives a display: {how}its watchdog may kill a kernel that runs for more \
             than a few seconds, and attach does not work"
        )
    }));
    notes.extend(status.leased.iter().map(|it| format!("GPU {gpu} is shared: {}", it.reason)));
    notes.extend(status.busy.iter().map(|who| format!("GPU {gpu} is busy: {who}")));
    notes
}
