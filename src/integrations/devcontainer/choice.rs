//! Which GPUs a devcontainer gets. Another choice means another container, so the last one is preferred.

use super::berth::Berth;
use crate::error::Result;
use crate::gpu::{Chosen, GpuId, Request, State, Verdict};
use crate::launch::{Survey, claim};
use crate::lease::Key;

/// Its last GPUs if they are still free; else any that the user's other devcontainers are not
/// about to take; else any.
pub fn choose(survey: &mut Survey, berth: &Berth) -> Result<Chosen> {
    let usual = claim::choose_now(survey)?;
    let mut politely = survey.clone();
    politely.set_aside(berth.neighbours_gpus());

    let again = last(&politely, berth, |verdict| verdict.state() == State::Free);
    if !again.is_empty() && again.len() == usual.gpus().len() && !survey.lists_gpus() {
        politely.request = Request::Named(again);
    }
    Ok(politely.try_to_choose().unwrap_or(usual))
}

/// A running container's own GPUs, if it could have them again once it had let go of them.
pub fn keep(survey: &Survey, berth: &Berth) -> Option<Chosen> {
    let mut later = survey.when_vacated();
    let own = last(&later, berth, |_| true);
    let is_whole = own.len() == berth.last_gpus().len();
    later.request = if own.is_empty() { Request::None } else { Request::Named(own) };
    later.try_to_choose().ok().filter(|_| is_whole)
}

/// Those of its last GPUs that the machine has and that suit, as a request names them.
fn last(survey: &Survey, berth: &Berth, suits: impl Fn(&Verdict) -> bool) -> Vec<GpuId> {
    let (gpus, verdicts) = (berth.last_gpus(), survey.verdicts().into_iter());
    let found = verdicts.filter(|verdict| gpus.contains(&Key::of(&verdict.gpu)) && suits(verdict));
    found.filter_map(|verdict| verdict.gpu.uuid).map(|uuid| GpuId::Uuid(uuid.0)).collect()
}
