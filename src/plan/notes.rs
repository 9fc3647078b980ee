//! Whatever about a box the user might not expect.

use std::ffi::OsStr;
use std::path::Path;

use super::PlanInputs;
use crate::config::Request;
use crate::probe::slurm::RANKS;
use crate::probe::tmp::TMP;
use crate::select::gpu::Preemption;

pub(super) fn about_gpus(wish: &PlanInputs, wsl: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let statuses = wish.gpus.statuses();
    if statuses.is_empty() && wish.settings.gpus != Some(Request::None) {
        let why = match wish.environment.get(OsStr::new("CUDA_VISIBLE_DEVICES")) {
            Some(_) => "no NVIDIA GPU is visible under CUDA_VISIBLE_DEVICES",
            None => "this machine has no NVIDIA GPU",
        };
        notes.push(format!("{why}, so the box has none: only host code can run"));
    }
    if wsl && !statuses.is_empty() {
        notes.push("WSL2 cannot hide a GPU: only CUDA_VISIBLE_DEVICES keeps others out".into());
    }
    let size =
        |(_, name): (&str, &str)| wish.environment.get(OsStr::new(name))?.to_str()?.parse().ok();
    if let Some(ranks @ 2u32..) = RANKS.into_iter().find_map(size) {
        notes.push(format!(
            "this is one of {ranks} ranks, each in a box of its own; to have them share one, \
             put cudabox first: cudabox run --gpu-count {ranks} mpirun ..."
        ));
    }
    for verdict in statuses {
        let gpu = verdict.gpu.label();
        notes.extend(verdict.preemption.map(|preemption| {
            let how = match preemption {
                Preemption::Software => "software preemption is on, and ",
                _ => "",
            };
            format!(
                "GPU {gpu} drives a display: {how}its watchdog may kill a kernel that runs for \
                 more than a few seconds, and rules out attach"
            )
        }));
        notes.extend(verdict.leased.iter().map(|it| format!("GPU {gpu} is shared: {}", it.reason)));
        notes.extend(verdict.busy.iter().map(|who| format!("GPU {gpu} is busy: {who}")));
    }
    notes
}

/// A linker replaces its output, and the box would go on showing the file that it was given.
pub(super) fn about_rebuilding(wish: &PlanInputs) -> Option<String> {
    let program = wish.task.executable().filter(|it| it.parent() == Some(Path::new(TMP)))?;
    wish.task.debugs().then(|| {
        format!(
            "this session will not see a rebuild of {}; in a subdirectory, it would",
            program.display()
        )
    })
}
