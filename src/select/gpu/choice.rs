//! Chooses the GPUs for a box. Only [`choose`] can put a GPU into [`ChosenGpus`].

use std::cmp::Reverse;

use super::refusal::Refusal;
use super::state::{GpuStatus, Preemption};
use super::visible::Visible;
use crate::config::{Count, GpuId, Request};
use crate::lease::{GpuKey, LeaseRequest, Share};
use crate::probe::gpu::{Capability, Facts, Gpu};

/// What the user has allowed with flags and settings, and what the policy allows the user.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permissions {
    /// Whether a GPU that drives a display may be used.
    pub display: bool,
    pub share: Share,
    pub quota: Option<Quota>,
}

/// The policy's limit on one user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// How many GPUs the user may hold in total.
    pub most: usize,
    /// How many GPUs the user's other sessions hold.
    pub held: usize,
}

impl Permissions {
    pub(super) fn permits(self, status: &GpuStatus) -> bool {
        let allows_display = self.display && status.preemption != Some(Preemption::Freezes);
        status.unusable.is_none()
            && (status.display.is_none() || allows_display)
            && self.may_share(status)
    }

    /// Whether other sessions leave the GPU available: either none holds it or has reserved it, or
    /// this launch may share it.
    pub(super) fn may_share(self, status: &GpuStatus) -> bool {
        status.leased.as_ref().is_none_or(|lease| match self.share {
            Share::None => false,
            Share::Own => lease.is_own && !lease.is_reserved,
            Share::Any => !lease.is_reserved,
        })
    }

    /// The GPUs that fit in the quota, in order. A GPU that the user already holds uses no quota.
    fn within_quota<'a>(self, statuses: &[&'a GpuStatus]) -> Vec<&'a GpuStatus> {
        let mut left = self.quota.map_or(usize::MAX, |quota| quota.most.saturating_sub(quota.held));
        let mut allowed = statuses.to_vec();
        allowed.retain(|status| {
            status.leased.as_ref().is_some_and(|lease| lease.is_partly_own)
                || left.checked_sub(1).map(|rest| left = rest).is_some()
        });
        allowed
    }
}

/// Distinct GPUs that a box may have: in the order of `CUDA_VISIBLE_DEVICES`, or else by index.
#[derive(Clone, Debug, Default)]
pub struct ChosenGpus(Vec<GpuStatus>);

impl ChosenGpus {
    pub fn statuses(&self) -> &[GpuStatus] {
        &self.0
    }

    pub fn gpus(&self) -> Vec<&Gpu> {
        self.0.iter().map(|status| &status.gpu).collect()
    }

    /// The leases to take for these GPUs.
    pub fn lease_requests(&self) -> Vec<LeaseRequest> {
        let request = |status: &GpuStatus| LeaseRequest {
            gpu: GpuKey::of(&status.gpu),
            share: match &status.leased {
                None => Share::None,
                Some(lease) if lease.is_own => Share::Own,
                Some(_) => Share::Any,
            },
        };
        self.0.iter().map(request).collect()
    }

    /// The distinct compute capabilities, lowest first.
    pub fn capabilities(&self) -> Vec<Capability> {
        let facts = self.0.iter().flat_map(|status| &status.gpu.facts);
        let mut capabilities: Vec<_> = facts.map(|facts: &Facts| facts.capability).collect();
        capabilities.sort();
        capabilities.dedup();
        capabilities
    }
}

/// The best GPUs that meet the request.
pub fn choose(
    statuses: &[GpuStatus],
    request: &Request,
    visible: Option<&Visible>,
    permissions: Permissions,
) -> Result<ChosenGpus, Refusal> {
    let mut permitted: Vec<_> = statuses.iter().filter(|it| permissions.permits(it)).collect();
    permitted.sort_by_key(|status| rank(status));
    let allowed = permissions.within_quota(&permitted);
    let best = |count: usize| match (count.max(1), permissions.quota) {
        (wanted, _) if wanted <= allowed.len() => Ok(allowed[..wanted].to_vec()),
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
            // If a GPU in CUDA_VISIBLE_DEVICES is held, refuse. Otherwise a GPU that drives a
            // display could be chosen in its place.
            if listed > permitted.iter().copied().filter(is_asked_for).count() {
                return Err(Refusal::TooFew { wanted: listed });
            }
            best(listed)?
        }
        Request::Unstated => best(1)?,
        Request::Count(Count::Exactly(count)) => best(count.get())?,
        Request::Count(Count::All) => best(allowed.len())?,
        Request::Named(ids) => {
            let named = ids.iter().map(|id| named(statuses, id, permissions));
            named.collect::<Result<_, _>>()?
        }
    };
    picked.sort_by_key(|status| position(&status.gpu));
    picked.dedup_by_key(|status| position(&status.gpu));
    picked.sort_by_key(|status| visible.and_then(|it| it.position(&status.gpu)));
    if let Some(quota) =
        permissions.quota.filter(|_| permissions.within_quota(&picked).len() < picked.len())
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
    let mut matching = statuses.iter().filter(|status| id.matches(&status.gpu));
    match (matching.next(), matching.next()) {
        (Some(status), None) if permissions.permits(status) => Ok(status),
        (Some(_), None) => Err(Refusal::Unavailable(id.clone())),
        (Some(_), Some(_)) => Err(Refusal::Ambiguous(id.clone())),
        (None, _) => Err(Refusal::Unknown(id.clone())),
    }
}

/// The sort key for choosing. The GPU with the lowest key is chosen first.
fn rank(status: &GpuStatus) -> impl Ord + use<> {
    let memory = status.gpu.facts.as_ref().ok().and_then(|facts| facts.memory);
    (
        status.display.is_some(),
        status.leased.is_some(),
        status.busy.is_some(),
        Reverse(memory.map(|memory| memory.free)),
        position(&status.gpu),
    )
}

fn position(gpu: &Gpu) -> (u32, Option<u32>) {
    (gpu.index, gpu.mig.as_ref().map(|mig| mig.slot))
}
