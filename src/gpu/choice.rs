//! Picks the GPUs for a box. Nothing else can make a [`Chosen`].

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::str::FromStr;

use super::id::{GpuId, Visible};
use super::refusal::Refusal;
use super::state::{Preemption, Verdict};
use crate::host::gpu::{Capability, Facts, Gpu};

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

/// What the user has opted in to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub display: bool,
}

impl Allowance {
    pub(super) fn permits(self, verdict: &Verdict) -> bool {
        let is_safe = self.display && verdict.preemption != Some(Preemption::Freezes);
        verdict.unusable.is_none() && (verdict.display.is_none() || is_safe)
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
    let best = |count: usize| match permitted.get(..count.max(1)) {
        Some(best) => Ok(best.to_vec()),
        None => Err(Refusal::TooFew { wanted: count.max(1) }),
    };
    let mut picked = match request {
        Request::None => Vec::new(),
        Request::Unstated if verdicts.is_empty() || visible.is_some_and(Visible::hides_all) => {
            Vec::new()
        }
        Request::Unstated if visible.is_some() => {
            best(permitted.iter().filter(|verdict| verdict.display.is_none()).count())?
        }
        Request::Unstated => best(1)?,
        Request::Count(Count::Exactly(count)) => best(count.get())?,
        Request::Count(Count::All) => best(permitted.len())?,
        Request::Named(ids) => {
            let named = ids.iter().map(|id| named(verdicts, id, allowance));
            named.collect::<Result<_, _>>()?
        }
    };
    picked.sort_by_key(|verdict| position(&verdict.gpu));
    picked.dedup_by_key(|verdict| position(&verdict.gpu));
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
        verdict.busy.is_some(),
        Reverse(memory.map(|memory| memory.free)),
        position(&verdict.gpu),
    )
}

fn position(gpu: &Gpu) -> (u32, Option<u32>) {
    (gpu.index, gpu.mig.as_ref().map(|mig| mig.slot))
}
