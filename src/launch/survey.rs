//! Gathers the facts about GPUs and leases, and passes them to the pure code in `select::gpu`.

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use crate::config::{Count, Request, Settings};
use crate::error::{Error, Result};
use crate::lease::{self, GpuKey, LeaseTable, ListedSession, Share};
use crate::probe::gpu::Gpu;
use crate::probe::machine::Machine;
use crate::probe::{cuda_order, devices, display, pci, slurm, user};
use crate::select::gpu::{
    self, ChosenGpus, Constraints, Desktop, GpuStatus, LeaseState, Permissions, Quota, Refusal,
    RemedyFacts, State, Visible,
};
use crate::text::{counted, listed_briefly};

/// The machine's GPUs and their leases at one moment, together with one user's request.
#[derive(Clone)]
pub struct GpuSurvey {
    pub machine: Machine,
    pub table: LeaseTable,
    pub request: Request,
    pub permissions: Permissions,
    constraints: Constraints,
}

impl GpuSurvey {
    pub fn new(machine: Machine, settings: &Settings) -> Self {
        let policy = settings.policy.clone().unwrap_or_default();
        let visible = env::var_os("CUDA_VISIBLE_DEVICES");
        let parse = |text: &str| {
            Visible::parse(&cuda_order::in_nvml_terms(text, &machine.gpus), &machine.gpus)
                .shown_as(text)
        };
        let mut survey = Self {
            table: LeaseTable::default(),
            request: settings.gpus.clone().unwrap_or_default(),
            permissions: Permissions {
                display: settings.allow_display == Some(true),
                share: settings.share.unwrap_or_default(),
                quota: policy.max_gpus_per_user.map(|most| Quota { most, held: 0 }),
            },
            constraints: Constraints {
                visible: visible.map(|text| parse(&text.to_string_lossy())),
                policy,
                job: (!machine.gpus.is_empty()).then(slurm::job).flatten(),
                leases: BTreeMap::new(),
                x_is_running: display::x_is_running(),
            },
            machine,
        };
        survey.read_leases();
        survey
    }

    /// Reads the leases again, as a launch that is not in the queue.
    pub fn read_leases(&mut self) {
        if !self.machine.gpus.is_empty() {
            self.set_table(lease::read_table());
        }
    }

    /// Replaces the leases. Each GPU's holders are only counted, because finding their names is
    /// slow.
    pub fn set_table(&mut self, table: LeaseTable) {
        self.table = table;
        self.describe_leases(|table, gpu| counted(table.holders(gpu).len(), "session"));
        if let Some(quota) = &mut self.permissions.quota {
            quota.held = self.table.held_by_user(user::uid()).len();
        }
    }

    /// Describes the holders by user name. Each lookup can be a request to a directory server.
    pub fn identify_users(&mut self) {
        self.describe_leases(describe_users);
    }

    /// Describes the holders by session name, and returns their sessions. This connects to each
    /// session, so it is for reports and refusals only.
    pub fn identify_holders(&mut self) -> Vec<ListedSession> {
        let ids = BTreeSet::from_iter(self.gpu_keys().flat_map(|gpu| self.table.holders(gpu)));
        if ids.is_empty() {
            return Vec::new();
        }
        let sessions = lease::find_sessions(|info| ids.contains(&info.id));
        self.describe_leases(|table, gpu| {
            let holders = table.holders(gpu);
            let found = Vec::from_iter(sessions.iter().filter(|it| holders.contains(&it.info.id)));
            // A session in another network namespace cannot be found. Then name the users instead.
            if holders.iter().all(|&id| found.iter().any(|it| it.info.id == id)) {
                listed_briefly(&found)
            } else {
                describe_users(table, gpu)
            }
        });
        sessions
    }

    fn describe_leases(&mut self, describe_holders: impl Fn(&LeaseTable, GpuKey) -> String) {
        let own_uid = user::uid();
        let describe = |gpu| {
            let users = self.table.users(gpu);
            let lease = LeaseState {
                reason: format!("held by {}", describe_holders(&self.table, gpu)),
                is_partly_own: users.contains(&own_uid),
                is_own: users == [own_uid],
                is_reserved: false,
            };
            (gpu, lease)
        };
        let held = self.gpu_keys().filter(|&gpu| self.table.is_held(gpu));
        self.constraints.leases = held.map(describe).collect();
        self.set_aside(self.table.reserved().clone());
    }

    /// Reserves these GPUs for others: this launch may neither take nor share them.
    pub fn set_aside(&mut self, gpus: impl IntoIterator<Item = GpuKey>) {
        for gpu in gpus {
            let holders = self.constraints.leases.remove(&gpu);
            self.constraints.leases.insert(gpu, LeaseState::reserved(holders));
        }
    }

    /// Whether another launch is halfway through taking one of the machine's GPUs.
    pub fn has_incomplete_lease(&self) -> bool {
        self.gpu_keys().any(|gpu| self.table.is_being_taken(gpu))
    }

    fn gpu_keys(&self) -> impl Iterator<Item = GpuKey> {
        self.machine.gpus.iter().map(GpuKey::of)
    }

    /// The survey as it will be when every other session has ended.
    pub fn after_other_sessions(&self) -> Self {
        let mut later = self.clone();
        let is_held = |gpu: &&mut Gpu| self.table.is_held(GpuKey::of(gpu));
        for facts in later.machine.gpus.iter_mut().filter(is_held).flat_map(|gpu| &mut gpu.facts) {
            facts.compute.iter_mut().for_each(Vec::clear);
        }
        later.constraints.leases.clear();
        later.permissions.quota.iter_mut().for_each(|quota| quota.held = 0);
        later
    }

    /// Removes the restrictions, for a launch inside another session. Every rule was already
    /// checked when that outer session got these GPUs.
    pub fn already_granted(mut self) -> Self {
        (self.table, self.constraints) = Default::default();
        self.permissions.display = true;
        self
    }

    /// Waits for any holder that is about to end, if its end could improve the choice. Returns true
    /// after such a wait; this survey is then out of date.
    pub fn wait_for_ending_holders(&self) -> bool {
        let is_free = |status: &GpuStatus| status.state() == State::Free;
        let is_best = || self.try_to_choose().is_ok_and(|it| it.statuses().iter().all(is_free));
        let could_improve = || self.request == Request::Count(Count::All) || !is_best();
        let holders = self.gpu_keys().flat_map(|gpu| self.table.holders(gpu));
        !self.table.is_empty() && could_improve() && lease::wait_for_ending(holders)
    }

    pub fn statuses(&self) -> Vec<GpuStatus> {
        gpu::judge(&self.machine.gpus, &self.constraints)
    }

    /// Whether the request is for particular GPUs, rather than for a number of them.
    pub fn lists_gpus(&self) -> bool {
        matches!(self.request, Request::Named(_))
            || (self.request == Request::Unstated && self.constraints.visible.is_some())
    }

    pub fn try_to_choose(&self) -> Result<ChosenGpus, Refusal> {
        let visible = self.constraints.visible.as_ref();
        gpu::choose(&self.statuses(), &self.request, visible, self.permissions)
    }

    pub fn choose(&self) -> Result<ChosenGpus> {
        self.try_to_choose().map_err(|refusal| self.explain(&refusal))
    }

    /// Whether the request could be met now with `--share`.
    pub fn could_share(&self) -> bool {
        let permissions = Permissions { share: Share::Any, ..self.permissions };
        Self { permissions, ..self.clone() }.try_to_choose().is_ok()
    }

    fn explain(&self, refusal: &Refusal) -> Error {
        let integrated = pci::integrated().map(|card| card.address);
        let facts = RemedyFacts {
            can_wait: self.after_other_sessions().try_to_choose().is_ok(),
            desktop: Desktop { integrated, wsl: devices::is_wsl() },
            config_file: user::config_file_name(),
        };
        refusal.explain(&self.statuses(), &self.request, self.permissions, &facts)
    }
}

/// Such as `alice, bob (3 sessions)`.
fn describe_users(table: &LeaseTable, gpu: GpuKey) -> String {
    let count = counted(table.holders(gpu).len(), "session");
    let names = Vec::from_iter(table.users(gpu).into_iter().map(user::name_of));
    if names.is_empty() { count } else { format!("{} ({count})", listed_briefly(&names)) }
}
