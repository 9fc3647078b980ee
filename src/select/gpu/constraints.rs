//! What bears on the verdicts besides the GPUs themselves.

use std::collections::BTreeMap;

use super::visible::Visible;
use crate::config::{GpuId, Policy};
use crate::lease::GpuKey;
use crate::probe::gpu::Gpu;
use crate::probe::slurm::SlurmJob;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub visible: Option<Visible>,
    pub policy: Policy,
    pub job: Option<SlurmJob>,
    pub leases: BTreeMap<GpuKey, LeaseState>,
    pub x_is_running: bool,
}

/// How other sessions stand on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseState {
    pub reason: String,
    /// The user is among its holders.
    pub is_partly_own: bool,
    /// The user is its only holder.
    pub is_own: bool,
    /// Nobody holds it yet, and not even a launch that shares may take it first.
    pub is_reserved: bool,
}

/// A list of GPUs that a box must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Policy,
    Allocation,
    Variable,
}

impl Constraints {
    /// The first list that leaves a GPU out, and that in words.
    pub(super) fn exclusion(&self, gpu: &Gpu, all: &[Gpu]) -> Option<(Bound, String)> {
        let covers = |ids: &Vec<GpuId>| ids.iter().any(|id| id.covers(gpu, all));
        if !self.policy.gpus.as_ref().is_none_or(covers) {
            return Some((Bound::Policy, "outside this machine's policy".into()));
        }
        if let Some(job) = self.job.as_ref().filter(|job| !is_allocated(job, gpu, all)) {
            return Some((Bound::Allocation, format!("outside Slurm job {}", job.id)));
        }
        let visible = self.visible.as_ref().filter(|visible| !visible.lists(gpu, all))?;
        Some((Bound::Variable, format!("outside CUDA_VISIBLE_DEVICES={}", visible.text)))
    }
}

fn is_allocated(job: &SlurmJob, gpu: &Gpu, all: &[Gpu]) -> bool {
    // Where Slurm hides the other cards, the driver numbers the job's from zero.
    let cards = all.iter().filter(|gpu| gpu.mig.is_none()).count();
    let is_constrained =
        job.gpus.split(',').filter(|it| it.parse::<u32>().is_ok()).count() >= cards;
    is_constrained || Visible::parse(&job.gpus, all).lists(gpu, all)
}
