//! Chooses a devcontainer's GPUs. It prefers those of the previous start, because a change of GPUs
//! needs a new container.

use super::state::DevcontainerState;
use crate::config::{GpuId, Request};
use crate::error::Result;
use crate::launch::{GpuSurvey, claim};
use crate::lease::GpuKey;
use crate::select::gpu::{ChosenGpus, GpuStatus, State};

/// In order of preference: the GPUs of the previous start, if they are still free; GPUs that the
/// user's other devcontainers are not about to take; any GPUs.
pub fn choose(survey: &mut GpuSurvey, state: &DevcontainerState) -> Result<ChosenGpus> {
    let any = claim::choose_now(survey)?;
    let mut preferred = survey.clone();
    preferred.set_aside(state.gpus_of_others());

    let last = last_gpus(&preferred, state, |status| status.state() == State::Free);
    if !last.is_empty() && last.len() == any.gpus().len() && !survey.lists_gpus() {
        preferred.request = Request::Named(last);
    }
    Ok(preferred.try_to_choose().unwrap_or(any))
}

/// The GPUs of a running container, if a rebuilt container would be allowed to have them too.
pub fn same_as_running(survey: &GpuSurvey, state: &DevcontainerState) -> Option<ChosenGpus> {
    let mut later = survey.after_other_sessions();
    let last = last_gpus(&later, state, |_| true);
    let has_all = last.len() == state.last_gpus().len();
    later.request = if last.is_empty() { Request::None } else { Request::Named(last) };
    later.try_to_choose().ok().filter(|_| has_all)
}

/// The GPUs of the previous start that the machine still has, and that pass `is_suitable`.
fn last_gpus(
    survey: &GpuSurvey,
    state: &DevcontainerState,
    is_suitable: impl Fn(&GpuStatus) -> bool,
) -> Vec<GpuId> {
    let (last, statuses) = (state.last_gpus(), survey.statuses().into_iter());
    let found = statuses.filter(|it| last.contains(&GpuKey::of(&it.gpu)) && is_suitable(it));
    found.filter_map(|status| status.gpu.uuid).map(|uuid| GpuId::Uuid(uuid.0)).collect()
}
