//! Takes the lease on a launch's GPUs, either at once or after waiting in the queue.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::survey::GpuSurvey;
use crate::config::{Count, Request, Wait};
use crate::error::{Error, Result};
use crate::lease::{self, GpuKey, Lease, LeaseTable, Needs, QueueEntry, SessionInfo};
use crate::probe::devices;
use crate::probe::machine::Machine;
use crate::select::gpu::ChosenGpus;
use crate::text::duration;
use crate::ui::{TICK, Ui};

/// How long to keep trying for a lease while nothing in the lease table changes.
const COLLISION_TIMEOUT: Duration = Duration::from_secs(2);
/// A collision is two launches taking the same GPU at once. Each then pauses for a random time,
/// whose limit starts at the first value and doubles up to the second.
const BACKOFF_MICROS: (u64, u64) = (100, 10_000);
/// How soon a launch in the queue asks the driver again after a failed attempt, if no lease has
/// changed.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The GPUs that a launch has been given.
pub struct Claim {
    pub gpus: ChosenGpus,
    /// Absent for a box with no GPU.
    pub lease: Option<Lease>,
}

/// The GPUs that a new launch would get now. Takes no lease. An error names the GPUs' holders.
pub fn choose_now(survey: &mut GpuSurvey) -> Result<ChosenGpus> {
    survey.identify_holders();
    survey.choose()
}

/// Explains why [`attempt`] has just returned `None`.
pub fn refusal(survey: &mut GpuSurvey) -> Error {
    choose_now(survey).err().unwrap_or_else(|| Error::new("no GPU is free").hint("try again"))
}

/// Chooses GPUs and takes their lease. Returns `None` if they are not available now.
///
/// `entry` is this launch's entry in the queue, if it has one.
pub fn attempt(
    survey: &mut GpuSurvey,
    info: &SessionInfo,
    entry: Option<&QueueEntry>,
) -> Result<Option<Claim>> {
    let (mut backoff, mut last_change) = (BACKOFF_MICROS.0, Instant::now());
    loop {
        let is_stuck = last_change.elapsed() > COLLISION_TIMEOUT;
        match survey.try_to_choose() {
            Ok(gpus) if gpus.statuses().is_empty() => return Ok(Some(Claim { gpus, lease: None })),
            Ok(gpus) => {
                devices::make_missing(&gpus.gpus());
                let max_gpus = survey.permissions.quota.map(|quota| quota.most);
                if let Some(lease) = Lease::take(&gpus.lease_requests(), info.id, max_gpus)? {
                    return Ok(Some(Claim {
                        gpus: name_sharers(survey, gpus)?,
                        lease: Some(lease),
                    }));
                }
                if is_stuck {
                    return Err(lease::locked_by_another_program(devices::control()));
                }
            }
            // Another launch has taken a GPU but has not recorded its user yet. With `share: own`
            // the choice depends on that user, so try again.
            Err(_) if survey.has_incomplete_lease() && !is_stuck => {}
            Err(_) => return Ok(None),
        }
        // Another launch is taking the same GPU at the same moment.
        sleep(Duration::from_micros(fastrand::u64(..backoff)));
        backoff = BACKOFF_MICROS.1.min(backoff * 2);
        let table = entry.map_or_else(|| Ok(lease::read_table()), QueueEntry::read_table)?;
        if table != survey.table {
            last_change = Instant::now();
            survey.set_table(table);
        }
    }
}

/// The same choice, with the names of the users who share its GPUs, for the launch's notes.
fn name_sharers(survey: &mut GpuSurvey, gpus: ChosenGpus) -> Result<ChosenGpus> {
    if gpus.statuses().iter().all(|status| status.leased.is_none()) {
        return Ok(gpus);
    }
    survey.identify_users();
    survey.choose()
}

/// Waits in the queue for the GPUs. Fails when the time is up, or when waiting can no longer help.
pub fn queue(survey: &mut GpuSurvey, info: &SessionInfo, wait: Wait, ui: Ui) -> Result<Claim> {
    let began = Instant::now();
    let limit = if let Wait::For(limit) = wait { limit } else { Duration::MAX };
    let mut waiter = Waiter {
        entry: QueueEntry::join(needs(survey)?)?,
        forecast: survey.after_other_sessions(),
        last_failure: None,
    };
    let announcement = SessionInfo { is_waiting: true, ..info.clone() }.announce()?;
    let mut progress = Progress { ui, spinner: ui.spinner(""), next_count: Some(began) };
    loop {
        if let Some(claim) = waiter.take_turn(survey, info)? {
            return Ok(claim);
        }
        if began.elapsed() >= limit {
            drop(waiter);
            return Err(timed_out(survey, limit));
        }
        progress.show(&waiter.entry)?;
        lease::close_connections(&announcement);
        waiter.entry.sleep(limit.saturating_sub(began.elapsed()))?;
    }
}

/// A launch that is in the queue.
struct Waiter {
    entry: QueueEntry,
    /// The GPUs as they are expected to be once their holders have ended. The waiter combines this
    /// forecast with the current leases. It asks the driver only when its turn comes, because a
    /// query wakes a laptop's sleeping GPU.
    forecast: GpuSurvey,
    /// The table in which the last attempt failed, and when.
    last_failure: Option<(LeaseTable, Instant)>,
}

impl Waiter {
    /// Takes the GPUs, if it is this waiter's turn.
    fn take_turn(&mut self, survey: &mut GpuSurvey, info: &SessionInfo) -> Result<Option<Claim>> {
        let may_be_served = self.entry.may_be_served()?;
        if !may_be_served && !self.entry.needs().has_quota {
            return Ok(None);
        }
        self.forecast.set_table(self.entry.read_table()?);
        let has_just_failed = self.last_failure.as_ref().is_some_and(|(table, when)| {
            *table == self.forecast.table && when.elapsed() < PROBE_INTERVAL
        });
        if may_be_served && !has_just_failed && self.forecast.try_to_choose().is_ok() {
            let claim = self.entry.keep_alive_during(|| {
                survey.machine = Machine::probe()?;
                survey.set_table(self.entry.read_table()?);
                attempt(survey, info, Some(&self.entry))
            })?;
            if claim.is_some() {
                return Ok(claim);
            }
            self.entry.set_needs(needs(survey)?)?;
            self.last_failure = Some((survey.table.clone(), Instant::now()));
            self.forecast = survey.after_other_sessions();
            self.forecast.set_table(survey.table.clone());
        }
        // If these GPUs would put the user over the policy's limit, the waiter cannot start yet. It
        // then withdraws its requests, so that no GPU is reserved for it.
        let (quota, count) = (self.forecast.permissions.quota, self.entry.needs().count);
        self.entry.set_requesting(quota.is_none_or(|quota| quota.held + count <= quota.most))?;
        Ok(None)
    }
}

/// What the request needs, assuming that every other session ends.
fn needs(survey: &mut GpuSurvey) -> Result<Needs> {
    let mut later = survey.after_other_sessions();
    let mut chosen = later.try_to_choose().map_err(|_| refusal(survey))?;
    // `--gpu-count all` takes whatever is available, so one GPU is enough to start.
    let count = if later.request == Request::Count(Count::All) { 1 } else { chosen.gpus().len() };
    // A request for a number of GPUs can use any of them, so find every suitable one.
    if !later.lists_gpus() {
        (later.request, later.permissions.quota) = (Request::Count(Count::All), None);
        chosen = later.choose()?;
    }
    Ok(Needs {
        gpus: BTreeSet::from_iter(chosen.gpus().into_iter().map(GpuKey::of)),
        count,
        share: survey.permissions.share,
        has_quota: survey.permissions.quota.is_some(),
    })
}

fn timed_out(survey: &mut GpuSurvey, limit: Duration) -> Error {
    survey.read_leases();
    let sharing =
        survey.could_share().then_some("or add --share to use a GPU alongside its holder");
    Error::new(format!("no GPU became free in {}", duration(limit)))
        .causes(refusal(survey).causes)
        .hint("to wait with no time limit, add --wait")
        .hints(sharing.map(Into::into))
}

/// Shows the position in the queue. On a terminal it is kept up to date, and elsewhere it is
/// printed once.
struct Progress {
    ui: Ui,
    spinner: ProgressBar,
    /// When to count the position again.
    next_count: Option<Instant>,
}

impl Progress {
    fn show(&mut self, entry: &QueueEntry) -> Result<()> {
        if self.next_count.is_some_and(|when| Instant::now() >= when) {
            let position = entry.position()?;
            let message = format!("waiting for a GPU, number {position} in the queue");
            if self.spinner.is_hidden() {
                self.ui.note(message);
                self.next_count = None;
            } else {
                self.spinner.set_message(message);
                // Counting reads every earlier waiter, so a later waiter counts less often.
                self.next_count = Some(Instant::now() + TICK * position as u32);
            }
        }
        self.spinner.tick();
        Ok(())
    }
}
