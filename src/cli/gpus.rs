//! `cudabox gpus`: lists each GPU's state, and the reason for it.

use serde::Serialize;

use super::options::ReportOptions;
use super::ps::Holder;
use crate::config::Files;
use crate::error::Result;
use crate::launch::GpuSurvey;
use crate::lease::GpuKey;
use crate::probe::devices;
use crate::probe::gpu::{Capability, Mebibytes, Mig, PciAddress, Process, Uuid};
use crate::probe::machine::Machine;
use crate::select::gpu::{GpuStatus, State};
use crate::ui::{self, Ui};

pub fn main(arguments: &ReportOptions, files: Files) -> Result<()> {
    let mut survey = GpuSurvey::new(Machine::probe()?, &files.settings);
    // Besides returning the sessions, this makes the statuses below name each GPU's holders.
    let sessions = survey.identify_holders();
    let statuses = survey.statuses();
    if arguments.json {
        let entries = statuses.iter().map(|status| {
            let ids = survey.table.holders(GpuKey::of(&status.gpu));
            let holders = sessions.iter().filter(|session| ids.contains(&session.info.id));
            Entry::new(status, holders.map(Holder::new).collect())
        });
        return ui::report_json(&Report { gpus: entries.collect() });
    }
    if statuses.is_empty() {
        Ui::Normal.note(match devices::is_jetson() {
            true => "this is a Jetson, whose GPU cudabox can neither list nor lease",
            false => "this machine has no NVIDIA GPU",
        });
        return Ok(());
    }
    ui::report_table(["GPU", "NAME", "FREE MEMORY", "STATE", "REASON"], statuses.iter().map(row))
}

fn row(status: &GpuStatus) -> [String; 5] {
    let memory = status.gpu.facts.as_ref().ok().and_then(|facts| facts.memory);
    [
        status.gpu.label(),
        status.gpu.name.clone(),
        // Only the total prints its unit, as in `900 of 1024 MiB`.
        memory.map_or("-".into(), |memory| format!("{} of {}", memory.free.0, memory.total)),
        status.state().to_string(),
        status.reason(),
    ]
}

/// The output of `--json`.
#[derive(Serialize)]
struct Report<'a> {
    gpus: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    index: u32,
    uuid: Option<&'a Uuid>,
    name: &'a str,
    state: State,
    reason: String,
    holders: Vec<Holder>,
    pci: Option<PciAddress>,
    minor: Option<u32>,
    compute_capability: Option<Capability>,
    memory_free_mib: Option<Mebibytes>,
    memory_total_mib: Option<Mebibytes>,
    graphics_processes: Option<&'a Vec<Process>>,
    compute_processes: Option<&'a Vec<Process>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mig: Option<&'a Mig>,
}

impl<'a> Entry<'a> {
    fn new(status: &'a GpuStatus, holders: Vec<Holder>) -> Self {
        let gpu = &status.gpu;
        let facts = gpu.facts.as_ref().ok();
        let memory = facts.and_then(|facts| facts.memory);
        Self {
            index: gpu.index,
            uuid: gpu.uuid.as_ref(),
            name: &gpu.name,
            state: status.state(),
            reason: status.reason(),
            holders,
            pci: gpu.pci,
            minor: facts.and_then(|facts| facts.minor),
            compute_capability: facts.map(|facts| facts.capability),
            memory_free_mib: memory.map(|memory| memory.free),
            memory_total_mib: memory.map(|memory| memory.total),
            graphics_processes: facts.and_then(|facts| facts.graphics.as_ref()),
            compute_processes: facts.and_then(|facts| facts.compute.as_ref()),
            mig: gpu.mig.as_ref(),
        }
    }
}
