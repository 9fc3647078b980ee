//! The facts that affect a GPU's state and do not come from the driver.

use std::collections::BTreeMap;

use super::visible::Visible;
use crate::config::{GpuId, Policy};
use crate::lease::GpuKey;
use crate::probe::gpu::Gpu;
use crate::probe::slurm::{Allocation, SlurmJob};

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub visible: Option<Visible>,
    pub policy: Policy,
    pub job: Option<SlurmJob>,
    pub leases: BTreeMap<GpuKey, LeaseState>,
    pub x_is_running: bool,
}

/// Which other sessions hold a GPU, or wait for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseState {
    /// Such as `held by alice (2 sessions)`.
    pub reason: String,
    /// The user is among the GPU's holders.
    pub is_partly_own: bool,
    /// The user is the GPU's only holder.
    pub is_own: bool,
    /// An earlier launch in the queue needs the GPU, so this launch may neither take nor share it.
    pub is_reserved: bool,
}

impl LeaseState {
    /// The state of a GPU that a launch in the queue needs. `current` is `None` if nobody holds the
    /// GPU.
    pub fn reserved(current: Option<Self>) -> Self {
        const REASON: &str = "reserved for a waiting session";
        match current {
            Some(lease) if lease.is_reserved => lease,
            Some(lease) => {
                let reason = format!("{}, then {REASON}", lease.reason);
                Self { reason, is_reserved: true, ..lease }
            }
            None => Self {
                reason: REASON.into(),
                is_partly_own: false,
                is_own: false,
                is_reserved: true,
            },
        }
    }
}

/// A list of allowed GPUs. A box gets a GPU only if every list that is set includes that GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowlist {
    Policy,
    SlurmJob,
    VisibleDevices,
}

impl Constraints {
    /// The first list that excludes the GPU, and a description for the user.
    pub(super) fn exclusion(&self, gpu: &Gpu, all: &[Gpu]) -> Option<(Allowlist, String)> {
        let covers = |ids: &Vec<GpuId>| ids.iter().any(|id| id.covers(gpu, all));
        if !self.policy.gpus.as_ref().is_none_or(covers) {
            return Some((Allowlist::Policy, "outside this machine's policy".into()));
        }
        if let Some(job) = self.job.as_ref().filter(|job| !is_allocated(job, gpu, all)) {
            let reason = match &job.gpus {
                Allocation::Unknown(why) => {
                    format!("it may be outside Slurm job {}, and scontrol failed: {why}", job.id)
                }
                _ => format!("outside Slurm job {}", job.id),
            };
            return Some((Allowlist::SlurmJob, reason));
        }
        let visible = self.visible.as_ref().filter(|visible| !visible.lists(gpu, all))?;
        Some((Allowlist::VisibleDevices, format!("outside CUDA_VISIBLE_DEVICES={}", visible.text)))
    }
}

fn is_allocated(job: &SlurmJob, gpu: &Gpu, all: &[Gpu]) -> bool {
    let gpus = match &job.gpus {
        Allocation::Listed(gpus) => gpus,
        Allocation::Unlisted => return true,
        Allocation::Unknown(_) => return false,
    };
    // If Slurm hides the other cards, the driver renumbers the job's cards from zero, and Slurm's
    // indices no longer match. In that case every visible card belongs to the job.
    let cards = all.iter().filter(|gpu| gpu.mig.is_none()).count();
    let is_constrained = gpus.split(',').filter(|it| it.parse::<u32>().is_ok()).count() >= cards;
    is_constrained || Visible::parse(gpus, all).lists(gpu, all)
}
