//! Which GPUs a devcontainer gets. Another choice means another container, so the last one is preferred.

use super::state::DevcontainerState;
use crate::config::{GpuId, Request};
use crate::error::Result;
use crate::launch::{GpuSurvey, claim};
use crate::lease::GpuKey;
use crate::select::gpu::{ChosenGpus, GpuStatus, State};

/// Its last GPUs if they are still free; else any that the user's other devcontainers are not
/// about to take; else any.
pub fn choose(survey: &mut GpuSurvey, state: &DevcontainerState) -> Result<ChosenGpus> {
    let usual = claim::choose_now(survey)?;
    let mut politely = survey.clone();
    politely.set_aside(state.neighbours_gpus());

    let again = last(&politely, state, |verdict| verdict.state() == State::Free);
    if !again.is_empty() && again.len() == usual.gpus().len() && !survey.lists_gpus() {
        politely.request = Request::Named(again);
    }
    Ok(politely.try_to_choose().unwrap_or(usual))
}

/// A running container's own GPUs, if it could have them again once it had let go of them.
pub fn keep(survey: &GpuSurvey, state: &DevcontainerState) -> Option<ChosenGpus> {
    let mut later = survey.after_other_sessions();
    let own = last(&later, state, |_| true);
    let is_whole = own.len() == state.last_gpus().len();
    later.request = if own.is_empty() { Request::None } else { Request::Named(own) };
    later.try_to_choose().ok().filter(|_| is_whole)
}

/// Those of its last GPUs that the machine has and that suit, as a request names them.
fn last(
    survey: &GpuSurvey,
    state: &DevcontainerState,
    suits: impl Fn(&GpuStatus) -> bool,
) -> Vec<GpuId> {
    let (gpus, statuses) = (state.last_gpus(), survey.statuses().into_iter());
    let found =
        statuses.filter(|verdict| gpus.contains(&GpuKey::of(&verdict.gpu)) && suits(verdict));
    found.filter_map(|verdict| verdict.gpu.uuid).map(|uuid| GpuId::Uuid(uuid.0)).collect()
}
