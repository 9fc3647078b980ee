//! Picks the GPUs for a box. Nothing else can make a [`Chosen`].

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::str::FromStr;

use super::id::{GpuId, Visible};
use super::refusal::Refusal;
use super::state::{Preemption, Verdict};
use crate::host::gpu::{Capability, Facts, Gpu};
use crate::lease::{Key, Share, Want};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Request {
    /// One GPU, or those that `CUDA_VISIBLE_DEVICES` lists.
    #[default]
    Unstated,
    None,
    Count(Count),
    Named(Vec<GpuId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Exactly(NonZeroUsize),
    All,
}

impl FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(count) => Ok(Self::Exactly(count)),
            Err(_) if text.eq_ignore_ascii_case("all") => Ok(Self::All),
            Err(_) => Err("expected a number from 1 up, or all"),
        }
    }
}

/// What the user has opted in to, and what the policy leaves them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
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

impl Allowance {
    pub(super) fn permits(self, verdict: &Verdict) -> bool {
        let is_safe = self.display && verdict.preemption != Some(Preemption::Freezes);
        verdict.unusable.is_none()
            && (verdict.display.is_none() || is_safe)
            && self.may_join(verdict)
    }

    pub(super) fn may_join(self, verdict: &Verdict) -> bool {
        verdict.leased.as_ref().is_none_or(|tenure| match self.share {
            Share::None => false,
            Share::Own => tenure.is_own,
            Share::Any => !tenure.is_reserved,
        })
    }

    /// Those of the GPUs, in order, that stay within the quota. One held already costs nothing.
    fn affords<'a>(self, verdicts: &[&'a Verdict]) -> Vec<&'a Verdict> {
        let mut left = self.quota.map_or(usize::MAX, |quota| quota.most.saturating_sub(quota.held));
        let mut affordable = verdicts.to_vec();
        affordable.retain(|verdict| {
            verdict.leased.as_ref().is_some_and(|tenure| tenure.is_partly_own)
                || left.checked_sub(1).map(|rest| left = rest).is_some()
        });
        affordable
    }
}

/// Distinct GPUs that a box may have, in index order.
#[derive(Clone, Debug, Default)]
pub struct Chosen(Vec<Verdict>);

impl Chosen {
    pub fn verdicts(&self) -> &[Verdict] {
        &self.0
    }

    pub fn gpus(&self) -> Vec<&Gpu> {
        self.0.iter().map(|verdict| &verdict.gpu).collect()
    }

    /// The leases that it takes to have them.
    pub fn wants(&self) -> Vec<Want> {
        let want = |verdict: &Verdict| Want {
            gpu: Key::of(&verdict.gpu),
            share: match &verdict.leased {
                None => Share::None,
                Some(tenure) if tenure.is_own => Share::Own,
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
    verdicts: &[Verdict],
    request: &Request,
    visible: Option<&Visible>,
    allowance: Allowance,
) -> Result<Chosen, Refusal> {
    let mut permitted: Vec<_> = verdicts.iter().filter(|it| allowance.permits(it)).collect();
    permitted.sort_by_key(|verdict| rank(verdict));
    let affordable = allowance.affords(&permitted);
    let best = |count: usize| match (count.max(1), allowance.quota) {
        (wanted, _) if wanted <= affordable.len() => Ok(affordable[..wanted].to_vec()),
        (wanted, Some(quota)) if wanted <= permitted.len() => Err(Refusal::OverQuota(quota)),
        (wanted, _) => Err(Refusal::TooFew { wanted }),
    };
    let mut picked = match request {
        Request::None => Vec::new(),
        Request::Unstated if verdicts.is_empty() || visible.is_some_and(Visible::hides_all) => {
            Vec::new()
        }
        Request::Unstated if visible.is_some() => {
            let is_asked_for = |it: &&Verdict| it.unusable.is_none() && it.display.is_none();
            let listed = verdicts.iter().filter(is_asked_for).count();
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
            let named = ids.iter().map(|id| named(verdicts, id, allowance));
            named.collect::<Result<_, _>>()?
        }
    };
    picked.sort_by_key(|verdict| position(&verdict.gpu));
    picked.dedup_by_key(|verdict| position(&verdict.gpu));
    if let Some(quota) = allowance.quota.filter(|_| allowance.affords(&picked).len() < picked.len())
    {
        return Err(Refusal::OverQuota(quota));
    }
    Ok(Chosen(picked.into_iter().cloned().collect()))
}

fn named<'a>(
    verdicts: &'a [Verdict],
    id: &GpuId,
    allowance: Allowance,
) -> Result<&'a Verdict, Refusal> {
    let mut matching = verdicts.iter().filter(|verdict| id.matches(&verdict.gpu));
    match (matching.next(), matching.next()) {
        (Some(verdict), None) if allowance.permits(verdict) => Ok(verdict),
        (Some(_), None) => Err(Refusal::Withheld(id.clone())),
        (Some(_), Some(_)) => Err(Refusal::Ambiguous(id.clone())),
        (None, _) => Err(Refusal::Unknown(id.clone())),
    }
}

/// Lower is better.
fn rank(verdict: &Verdict) -> impl Ord + use<> {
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
