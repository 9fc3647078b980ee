//! Decides each GPU's state, with the evidence for it. `docs/gpus.md` has the rules as a table.

use std::fmt;

use serde::Serialize;

use super::constraints::{Allowlist, Constraints, LeaseState};
use super::servers::GpuProcesses;
use crate::lease::GpuKey;
use crate::probe::gpu::{Capability, ComputeMode, Facts, Gpu, Mebibytes};
use crate::text::listed;

/// Display servers keep a few MiB on every GPU. If they hold at least this much on one GPU, they
/// draw on that GPU.
const DRAWING_MEMORY: Mebibytes = Mebibytes(32);

/// From this compute capability, a card can preempt a kernel: it can pause at a breakpoint and
/// still serve the X server.
const HARDWARE_PREEMPTION: Capability = Capability(6, 0);

/// From this compute capability, cuda-gdb can preempt a kernel in software.
const SOFTWARE_PREEMPTION: Capability = Capability(3, 5);

/// What a breakpoint in a kernel would do to the desktop on the same card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preemption {
    Hardware,
    Software,
    /// The card cannot preempt, but the X server does not use it.
    Unneeded,
    /// The card cannot preempt and the X server uses it, so the desktop would freeze.
    Freezes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Unusable,
    Display,
    Leased,
    Busy,
    Free,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A GPU, with the evidence for each state that it matches. Only the first match is shown as its
/// [`State`], but every match restricts its use.
#[derive(Clone, Debug)]
pub struct GpuStatus {
    pub gpu: Gpu,
    pub unusable: Option<String>,
    /// The list that excludes the GPU, if any.
    pub excluded_by: Option<Allowlist>,
    pub display: Option<String>,
    /// Present exactly when `display` is.
    pub preemption: Option<Preemption>,
    pub leased: Option<LeaseState>,
    pub busy: Option<String>,
}

impl GpuStatus {
    pub fn state(&self) -> State {
        self.first_match().map_or(State::Free, |(state, _)| state)
    }

    fn reason_for_state(&self) -> &str {
        let unlisted = self.gpu.facts.as_ref().is_ok_and(|facts| facts.compute.is_none());
        match self.first_match() {
            Some((_, reason)) => reason,
            None if unlisted => "no display; the driver does not list its processes",
            None => "no display, and no other work",
        }
    }

    fn first_match(&self) -> Option<(State, &str)> {
        let rows = [
            (State::Unusable, self.unusable.as_ref()),
            (State::Display, self.display.as_ref()),
            (State::Leased, self.leased.as_ref().map(|lease| &lease.reason)),
            (State::Busy, self.busy.as_ref()),
        ];
        rows.into_iter().find_map(|(state, reason)| Some((state, reason?.as_str())))
    }

    /// The reason for the GPU's state. If the GPU is held but its state is not `leased`, the
    /// holders are added.
    pub fn reason(&self) -> String {
        match self.leased.as_ref().filter(|_| self.state() != State::Leased) {
            Some(lease) => format!("{}; {}", self.reason_for_state(), lease.reason),
            None => self.reason_for_state().to_owned(),
        }
    }
}

/// The status of each GPU, in the same order.
pub fn judge(gpus: &[Gpu], constraints: &Constraints) -> Vec<GpuStatus> {
    let status = |gpu: &Gpu| {
        let facts = gpu.facts.as_ref();
        let (excluded_by, exclusion) = constraints.exclusion(gpu, gpus).unzip();
        let processes = facts.map(GpuProcesses::of).unwrap_or_default();
        let display = facts.ok().and_then(|facts| display(facts, &processes));
        let shown = facts.ok().filter(|_| display.is_some());
        GpuStatus {
            gpu: gpu.clone(),
            unusable: facts.map_or_else(|why| Some(why.clone()), unusable).or(exclusion),
            preemption: shown.map(|facts| preemption(facts, &processes, constraints.x_is_running)),
            excluded_by,
            display,
            leased: constraints.leases.get(&GpuKey::of(gpu)).cloned(),
            busy: (!processes.others.is_empty()).then(|| listed(processes.others)),
        }
    };
    gpus.iter().map(status).collect()
}

fn preemption(facts: &Facts, processes: &GpuProcesses, x_is_running: bool) -> Preemption {
    if facts.capability >= HARDWARE_PREEMPTION {
        Preemption::Hardware
    } else if facts.capability >= SOFTWARE_PREEMPTION {
        Preemption::Software
    } else if processes.has_x || (facts.graphics.is_none() && x_is_running) {
        Preemption::Freezes
    } else {
        Preemption::Unneeded
    }
}

fn unusable(facts: &Facts) -> Option<String> {
    let first_process = facts.compute.iter().flatten().next();
    match (facts.compute_mode, first_process) {
        _ if facts.partitioned => Some("MIG is on, so its instances count instead".into()),
        (ComputeMode::Prohibited, _) => Some("its compute mode is prohibited".into()),
        (ComputeMode::Exclusive, Some(process)) => {
            Some(format!("its compute mode is exclusive, and {process}"))
        }
        _ => None,
    }
}

fn display(facts: &Facts, processes: &GpuProcesses) -> Option<String> {
    let servers = &processes.servers;
    // If the driver does not report a server's memory, assume that the server draws.
    let held = servers.iter().map(|process| process.memory.unwrap_or(DRAWING_MEMORY).0).sum();
    let too_old = facts.capability < HARDWARE_PREEMPTION && processes.has_x;

    let mut evidence = Vec::new();
    if facts.display_active == Some(true) {
        evidence.push("a display is active".to_owned());
    }
    if !facts.connectors.is_empty() {
        evidence.push(format!("it drives {}", listed(&facts.connectors)));
    }
    if !servers.is_empty() && (Mebibytes(held) >= DRAWING_MEMORY || too_old || !evidence.is_empty())
    {
        evidence.push(listed(servers));
    }
    if too_old {
        let capability = facts.capability;
        evidence.push(format!("at compute capability {capability}, X blocks the debugger"));
    }
    if facts.display_active.is_none() && facts.graphics.is_none() {
        evidence.push("neither its display flag nor its process list can be read".to_owned());
    }
    (!evidence.is_empty()).then(|| evidence.join("; "))
}
