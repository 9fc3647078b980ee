//! Picks the GPUs for a box. Nothing else can make a [`Chosen`].

use std::cmp::Reverse;

use super::refusal::Refusal;
use super::state::{GpuStatus, Preemption};
use super::visible::Visible;
use crate::config::{Count, GpuId, Request};
use crate::lease::{GpuKey, LeaseRequest, Share};
use crate::probe::gpu::{Capability, Facts, Gpu};

/// What the user has opted in to, and what the policy leaves them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permissions {
    pub display: bool,
    pub share: Share,
    pub quota: Option<Quota>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub most: usize,
    /// By the user's other sessions.
    pub held: usize,
}

impl Permissions {
    pub(super) fn permits(self, verdict: &GpuStatus) -> bool {
        let is_safe = self.display && verdict.preemption != Some(Preemption::Freezes);
        verdict.unusable.is_none()
            && (verdict.display.is_none() || is_safe)
            && self.may_join(verdict)
    }

    pub(super) fn may_join(self, verdict: &GpuStatus) -> bool {
        verdict.leased.as_ref().is_none_or(|lease| match self.share {
            Share::None => false,
            Share::Own => lease.is_own,
            Share::Any => !lease.is_reserved,
        })
    }

    /// Those of the GPUs, in order, that stay within the quota. One held already costs nothing.
    fn affords<'a>(self, statuses: &[&'a GpuStatus]) -> Vec<&'a GpuStatus> {
        let mut left = self.quota.map_or(usize::MAX, |quota| quota.most.saturating_sub(quota.held));
        let mut affordable = statuses.to_vec();
        affordable.retain(|verdict| {
            verdict.leased.as_ref().is_some_and(|lease| lease.is_partly_own)
                || left.checked_sub(1).map(|rest| left = rest).is_some()
        });
        affordable
    }
}

/// Distinct GPUs that a box may have, in index order.
#[derive(Clone, Debug, Default)]
pub struct ChosenGpus(Vec<GpuStatus>);

impl ChosenGpus {
    pub fn statuses(&self) -> &[GpuStatus] {
        &self.0
    }

    pub fn gpus(&self) -> Vec<&Gpu> {
        self.0.iter().map(|verdict| &verdict.gpu).collect()
    }

    /// The leases that it takes to have them.
    pub fn lease_requests(&self) -> Vec<LeaseRequest> {
        let want = |verdict: &GpuStatus| LeaseRequest {
            gpu: GpuKey::of(&verdict.gpu),
            share: match &verdict.leased {
                None => Share::None,
                Some(lease) if lease.is_own => Share::Own,
                Some(_) => Share::Any,
            },
        };
        self.0.iter().map(want).collect()
    }

    pub fn capabilities(&self) -> Vec<Capability> {
        let facts = self.0.iter().flat_map(|verdict| &verdict.gpu.facts);
        let mut capabilities: Vec<_> = facts.map(|facts: &Facts| facts.capability).collect();
        capabilities.sort();
        capabilities.dedup();
        capabilities
    }
}

pub fn choose(
    statuses: &[GpuStatus],
    request: &Request,
    visible: Option<&Visible>,
    permissions: Permissions,
) -> Result<ChosenGpus, Refusal> {
    let mut permitted: Vec<_> = statuses.iter().filter(|it| permissions.permits(it)).collect();
    permitted.sort_by_key(|verdict| rank(verdict));
    let affordable = permissions.affords(&permitted);
    let best = |count: usize| match (count.max(1), permissions.quota) {
        (wanted, _) if wanted <= affordable.len() => Ok(affordable[..wanted].to_vec()),
        (wanted, Some(quota)) if wanted <= permitted.len() => Err(Refusal::OverQuota(quota)),
        (wanted, _) => Err(Refusal::TooFew { wanted }),
    };
    let mut picked = match request {
        Request::None => Vec::new(),
        Request::Unstated if statuses.is_empty() || visible.is_some_and(Visible::hides_all) => {
            Vec::new()
        }
        Request::Unstated if visible.is_some() => {
            let is_asked_for = |it: &&GpuStatus| it.unusable.is_none() && it.display.is_none();
            let listed = statuses.iter().filter(is_asked_for).count();
            // A display GPU never stands in for a listed one that is held.
            if listed > permitted.iter().copied().filter(is_asked_for).count() {
                return Err(Refusal::TooFew { wanted: listed });
            }
            best(listed)?
        }
        Request::Unstated => best(1)?,
        Request::Count(Count::Exactly(count)) => best(count.get())?,
        Request::Count(Count::All) => best(affordable.len())?,
        Request::Named(ids) => {
            let named = ids.iter().map(|id| named(statuses, id, permissions));
            named.collect::<Result<_, _>>()?
        }
    };
    picked.sort_by_key(|verdict| position(&verdict.gpu));
    picked.dedup_by_key(|verdict| position(&verdict.gpu));
    if let Some(quota) =
        permissions.quota.filter(|_| permissions.affords(&picked).len() < picked.len())
    {
        return Err(Refusal::OverQuota(quota));
    }
    Ok(ChosenGpus(picked.into_iter().cloned().collect()))
}

fn named<'a>(
    statuses: &'a [GpuStatus],
    id: &GpuId,
    permissions: Permissions,
) -> Result<&'a GpuStatus, Refusal> {
    let mut matching = statuses.iter().filter(|verdict| id.matches(&verdict.gpu));
    match (matching.next(), matching.next()) {
        (Some(verdict), None) if permissions.permits(verdict) => Ok(verdict),
        (Some(_), None) => Err(Refusal::Withheld(id.clone())),
        (Some(_), Some(_)) => Err(Refusal::Ambiguous(id.clone())),
        (None, _) => Err(Refusal::Unknown(id.clone())),
    }
}

/// Lower is better.
fn rank(verdict: &GpuStatus) -> impl Ord + use<> {
    let memory = verdict.gpu.facts.as_ref().ok().and_then(|facts| facts.memory);
    (
        verdict.display.is_some(),
        verdict.leased.is_some(),
        verdict.busy.is_some(),
        Reverse(memory.map(|memory| memory.free)),
        position(&verdict.gpu),
    )
}

fn position(gpu: &Gpu) -> (u32, Option<u32>) {
    (gpu.index, gpu.mig.as_ref().map(|mig| mig.slot))
}
