//! Gets a launch its GPUs: at once, or by queueing for them.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::survey::GpuSurvey;
use crate::config::{Count, Request, Wait};
use crate::error::{Error, Result};
use crate::lease::{GpuKey, Lease, QueueEntry, SessionInfo, Ticket};
use crate::probe::devices;
use crate::probe::machine::Machine;
use crate::select::gpu::ChosenGpus;
use crate::text::duration;
use crate::ui::Ui;

/// The kernel can wait for one lock, but not for any of several. A look costs a few system calls.
const LOOK: Duration = Duration::from_millis(50);

pub struct Claim {
    pub gpus: ChosenGpus,
    /// Absent for a box with no GPU.
    pub lease: Option<Lease>,
}

/// What a newcomer would get now, with any holders named.
pub fn choose_now(survey: &mut GpuSurvey) -> Result<ChosenGpus> {
    survey.identify_holders();
    survey.yield_to_waiters(None);
    survey.choose()
}

/// Why an attempt has just failed.
pub fn refusal(survey: &mut GpuSurvey) -> Error {
    choose_now(survey).err().unwrap_or_else(|| Error::new("no GPU is free").hint("try again"))
}

/// `None` if the GPUs are not to be had just now.
pub fn attempt(
    survey: &mut GpuSurvey,
    info: &SessionInfo,
    ticket: Option<Ticket>,
) -> Result<Option<Claim>> {
    for _ in 0..100 {
        survey.yield_to_waiters(ticket);
        let Ok(mut gpus) = survey.try_to_choose() else {
            return Ok(None);
        };
        if gpus.statuses().is_empty() {
            return Ok(Some(Claim { gpus, lease: None }));
        }
        if gpus.statuses().iter().any(|verdict| verdict.leased.is_some()) {
            survey.identify_holders();
            survey.yield_to_waiters(ticket);
            gpus = survey.choose()?;
        }
        devices::make_missing(&gpus.gpus());
        let most = survey.permissions.quota.map(|quota| quota.most);
        if let Some(lease) = Lease::take(&gpus.lease_requests(), info.id, most)? {
            return Ok(Some(Claim { gpus, lease: Some(lease) }));
        }
        // Another launch has gone for the same GPU in the same instant.
        sleep(Duration::from_micros(fastrand::u64(..5000)));
        survey.read_leases();
    }
    Err(Error::new(format!("another program keeps {} locked", devices::control().display()))
        .hint("cudabox keeps its leases there; `lslocks` may show which program it is"))
}

/// Waits in line. Fails as soon as waiting could no longer help.
pub fn queue(survey: &mut GpuSurvey, info: &SessionInfo, wait: Wait, ui: Ui) -> Result<Claim> {
    let (began, mut announced) = (Instant::now(), false);
    let (mut wanted, count) = wishes(survey)?;
    let mut place = QueueEntry::join(wanted.clone(), count)?;
    let worn = SessionInfo { is_waiting: true, ..info.clone() }.announce()?;
    let spinner = ui.spinner("");
    // The driver is asked again only when it is this launch's turn: asking wakes a laptop's GPU.
    let mut hopes = survey.after_other_sessions();
    loop {
        hopes.read_leases();
        hopes.yield_to_waiters(Some(place.ticket));
        if hopes.try_to_choose().is_ok() {
            survey.machine = Machine::probe()?;
            survey.read_leases();
            if let Some(claim) = attempt(survey, info, Some(place.ticket))? {
                return Ok(claim);
            }
            (hopes, wanted) = (survey.after_other_sessions(), wishes(survey)?.0);
        }
        // While its user is at the policy's limit, it keeps no GPU from anyone.
        let is_over = hopes.permissions.quota.is_some_and(|quota| quota.held + count > quota.most);
        place.wish_for(if is_over { BTreeSet::new() } else { wanted.clone() })?;

        if let Wait::For(limit) = wait
            && began.elapsed() >= limit
        {
            drop(place);
            survey.read_leases();

            return Err(Error::new(format!("no GPU came free in {}", duration(limit)))
                .causes(refusal(survey).causes)
                .hint("wait longer, or add --share to use a GPU alongside its holder"));
        }
        let number = hopes.table.ahead_of(Some(place.ticket)).len() + 1;
        let message = format!("waiting for a GPU, number {number} in line");
        if spinner.is_hidden() && !std::mem::replace(&mut announced, true) {
            ui.note(&message);
        }
        spinner.set_message(message);
        spinner.tick();
        while worn.accept().is_ok() {}
        sleep(LOOK);
    }
}

/// The GPUs that could serve the request, and how many of them it needs.
fn wishes(survey: &mut GpuSurvey) -> Result<(BTreeSet<GpuKey>, usize)> {
    let mut later = survey.after_other_sessions();
    let mut chosen = later.try_to_choose().map_err(|_| refusal(survey))?;
    let count = if later.request == Request::Count(Count::All) { 1 } else { chosen.gpus().len() };
    if !later.lists_gpus() {
        (later.request, later.permissions.quota) = (Request::Count(Count::All), None);
        chosen = later.choose()?;
    }
    Ok((chosen.gpus().into_iter().map(GpuKey::of).collect(), count))
}
