//! `cudabox gpus`: each GPU's state, and why.

use serde::Serialize;

use super::survey::Survey;
use crate::cli;
use crate::error::Result;
use crate::gpu::{State, Verdict};
use crate::host::gpu::{Capability, Mebibytes, Mig, PciAddress, Process, Uuid};
use crate::host::machine::Machine;
use crate::ui::{self, Ui};

pub fn main(arguments: &cli::Report) -> Result<()> {
    let verdicts = Survey::of(Machine::probe()?).verdicts;
    if arguments.json {
        return ui::report_json(&Report { gpus: verdicts.iter().map(Entry::new).collect() });
    }
    if verdicts.is_empty() {
        Ui::Normal.note("this machine has no NVIDIA GPU");
        return Ok(());
    }
    let heading = ["GPU", "NAME", "FREE MEMORY", "STATE", "REASON"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(verdicts.iter().map(row)).collect();
    ui::report(ui::table(&rows))
}

fn row(verdict: &Verdict) -> [String; 5] {
    let memory = verdict.gpu.facts.as_ref().ok().and_then(|facts| facts.memory);
    [
        verdict.gpu.label(),
        verdict.gpu.name.clone(),
        memory.map_or("-".into(), |memory| format!("{} of {}", memory.free.0, memory.total)),
        verdict.state().to_string(),
        verdict.reason().to_owned(),
    ]
}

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
    reason: &'a str,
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
    fn new(verdict: &'a Verdict) -> Self {
        let gpu = &verdict.gpu;
        let facts = gpu.facts.as_ref().ok();
        let memory = facts.and_then(|facts| facts.memory);
        Self {
            index: gpu.index,
            uuid: gpu.uuid.as_ref(),
            name: &gpu.name,
            state: verdict.state(),
            reason: verdict.reason(),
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
