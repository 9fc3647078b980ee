//! The state table: what stands between each GPU and a box, with the evidence.

use std::fmt;

use serde::Serialize;

use super::constraints::{Bound, Constraints, LeaseState};
use super::servers::Occupants;
use crate::lease::GpuKey;
use crate::probe::gpu::{Capability, ComputeMode, Facts, Gpu, Mebibytes};
use crate::text::listed;

/// Display servers keep a few MiB on every GPU. From this much up they are drawing on it.
const DRAWING: Mebibytes = Mebibytes(32);

/// From here up, a card can stop in a kernel while X goes on using it.
const PREEMPTS: Capability = Capability(6, 0);

/// From here up, cuda-gdb can do the same in software.
const PREEMPTS_IN_SOFTWARE: Capability = Capability(3, 5);

/// What a breakpoint in a kernel would do to the desktop on the same card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preemption {
    Hardware,
    Software,
    /// The card has none, and X is not on it.
    Unneeded,
    /// The card has none, and X is on it.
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

/// Every row of the table that a GPU matches. The first names its state, but all of them apply.
#[derive(Clone, Debug)]
pub struct GpuStatus {
    pub gpu: Gpu,
    pub unusable: Option<String>,
    /// The list that leaves it out, if that is why it is unusable.
    pub outside: Option<Bound>,
    pub display: Option<String>,
    /// Present exactly when `display` is.
    pub preemption: Option<Preemption>,
    pub leased: Option<LeaseState>,
    pub busy: Option<String>,
}

impl GpuStatus {
    pub fn state(&self) -> State {
        self.first_row().map_or(State::Free, |(state, _)| state)
    }

    fn reason(&self) -> &str {
        let unlisted = self.gpu.facts.as_ref().is_ok_and(|facts| facts.compute.is_none());
        match self.first_row() {
            Some((_, reason)) => reason,
            None if unlisted => "no display; the driver does not list its processes",
            None => "no display, and no other work",
        }
    }

    fn first_row(&self) -> Option<(State, &str)> {
        let rows = [
            (State::Unusable, self.unusable.as_ref()),
            (State::Display, self.display.as_ref()),
            (State::Leased, self.leased.as_ref().map(|lease| &lease.reason)),
            (State::Busy, self.busy.as_ref()),
        ];
        rows.into_iter().find_map(|(state, reason)| Some((state, reason?.as_str())))
    }

    /// The reason, and who holds the GPU even where an earlier row names its state.
    pub fn evidence(&self) -> String {
        match self.leased.as_ref().filter(|_| self.state() != State::Leased) {
            Some(lease) => format!("{}; {}", self.reason(), lease.reason),
            None => self.reason().to_owned(),
        }
    }
}

pub fn judge(gpus: &[Gpu], constraints: &Constraints) -> Vec<GpuStatus> {
    let verdict = |gpu: &Gpu| {
        let facts = gpu.facts.as_ref();
        let (outside, excluded) = constraints.exclusion(gpu, gpus).unzip();
        let occupants = facts.map(Occupants::of).unwrap_or_default();
        let display = facts.ok().and_then(|facts| display(facts, &occupants));
        let shown = facts.ok().filter(|_| display.is_some());
        GpuStatus {
            gpu: gpu.clone(),
            unusable: facts.map_or_else(|why| Some(why.clone()), unusable).or(excluded),
            preemption: shown.map(|facts| preemption(facts, &occupants, constraints.x_is_running)),
            outside,
            display,
            leased: constraints.leases.get(&GpuKey::of(gpu)).cloned(),
            busy: (!occupants.others.is_empty()).then(|| listed(occupants.others)),
        }
    };
    gpus.iter().map(verdict).collect()
}

fn preemption(facts: &Facts, occupants: &Occupants, x_is_running: bool) -> Preemption {
    if facts.capability >= PREEMPTS {
        Preemption::Hardware
    } else if facts.capability >= PREEMPTS_IN_SOFTWARE {
        Preemption::Software
    } else if occupants.has_x || (facts.graphics.is_none() && x_is_running) {
        Preemption::Freezes
    } else {
        Preemption::Unneeded
    }
}

fn unusable(facts: &Facts) -> Option<String> {
    let occupant = facts.compute.iter().flatten().next();
    match (facts.compute_mode, occupant) {
        _ if facts.partitioned => Some("MIG is on, so its instances count instead".into()),
        (ComputeMode::Prohibited, _) => Some("its compute mode is prohibited".into()),
        (ComputeMode::Exclusive, Some(process)) => {
            Some(format!("its compute mode is exclusive, and {process}"))
        }
        _ => None,
    }
}

fn display(facts: &Facts, occupants: &Occupants) -> Option<String> {
    let servers = &occupants.servers;
    // A server whose share the driver does not report may be drawing.
    let held = servers.iter().map(|process| process.memory.unwrap_or(DRAWING).0).sum();
    let too_old = facts.capability < PREEMPTS && occupants.has_x;

    let mut evidence = Vec::new();
    if facts.display_active == Some(true) {
        evidence.push("a display is active".to_owned());
    }
    if !facts.connectors.is_empty() {
        evidence.push(format!("it drives {}", listed(&facts.connectors)));
    }
    if !servers.is_empty() && (Mebibytes(held) >= DRAWING || too_old || !evidence.is_empty()) {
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
