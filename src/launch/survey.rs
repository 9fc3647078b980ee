//! Judges the machine's GPUs, for the verbs that report on them or choose one.

use std::collections::BTreeMap;

use crate::config::{Request, Settings};
use crate::error::{Error, Result};
use crate::lease::{self, GpuKey, LeaseTable, ListedSession, Ticket};
use crate::probe::gpu::Gpu;
use crate::probe::machine::Machine;
use crate::probe::{devices, display, pci, slurm, user};
use crate::select::gpu::{
    self, ChosenGpus, Constraints, Desktop, GpuStatus, LeaseState, Permissions, Quota, Refusal,
    Visible,
};
use crate::text::listed;

/// The machine and its leases at one moment, as one user's request sees them.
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
        let mut survey = Self {
            table: LeaseTable::default(),
            request: settings.gpus.clone().unwrap_or_default(),
            permissions: Permissions {
                display: settings.allow_display == Some(true),
                share: settings.share.unwrap_or_default(),
                quota: policy.most_per_user.map(|most| Quota { most, held: 0 }),
            },
            constraints: Constraints {
                visible: Visible::from_environment(&machine.gpus),
                policy,
                job: slurm::job(),
                leases: BTreeMap::new(),
                x_is_running: display::x_is_running(),
            },
            machine,
        };
        survey.read_leases();
        survey
    }

    pub fn read_leases(&mut self) {
        if !self.machine.gpus.is_empty() {
            self.table = lease::read_table();
        }
        self.describe_leases(&[]);
        if let Some(quota) = &mut self.permissions.quota {
            quota.held = self.table.held_by_user(user::uid()).len();
        }
    }

    /// Finds out who the holders are, which takes a word with each. Returns their sessions.
    pub fn identify_holders(&mut self) -> Vec<ListedSession> {
        let sessions = if self.table.is_empty() { Vec::new() } else { lease::list_sessions() };
        self.describe_leases(&sessions);
        sessions
    }

    fn describe_leases(&mut self, sessions: &[ListedSession]) {
        for gpu in self.machine.gpus.iter().map(GpuKey::of) {
            let holders = self.table.holders(gpu);
            let names = holders.iter().map(|&id| {
                let named: Vec<_> = sessions.iter().filter(|it| it.info.id == id).collect();
                if named.is_empty() { "a session that gives no name".into() } else { listed(named) }
            });
            let users = self.table.users(gpu);
            let lease = LeaseState {
                reason: format!("held by {}", listed(names)),
                is_partly_own: users.contains(&user::uid()),
                is_own: users == [user::uid()],
                is_reserved: false,
            };
            match holders.is_empty() {
                true => self.constraints.leases.remove(&gpu),
                false => self.constraints.leases.insert(gpu, lease),
            };
        }
    }

    /// Counts as held whatever is due to those who queued before this ticket, or before now.
    pub fn yield_to_waiters(&mut self, ticket: Option<Ticket>) {
        self.set_aside(self.table.reserved_from(ticket));
    }

    pub fn set_aside(&mut self, gpus: impl IntoIterator<Item = GpuKey>) {
        let reason = "kept for a session that is waiting".to_owned();
        let lease = LeaseState { reason, is_partly_own: false, is_own: false, is_reserved: true };
        self.constraints.leases.extend(gpus.into_iter().map(|gpu| (gpu, lease.clone())));
    }

    /// How things will stand once every other session has ended.
    pub fn after_other_sessions(&self) -> Self {
        let mut later = self.clone();
        let is_held = |gpu: &&mut Gpu| !self.table.holders(GpuKey::of(gpu)).is_empty();
        for facts in later.machine.gpus.iter_mut().filter(is_held).flat_map(|gpu| &mut gpu.facts) {
            facts.compute.iter_mut().for_each(Vec::clear);
        }
        later.constraints.leases.clear();
        later.permissions.quota.iter_mut().for_each(|quota| quota.held = 0);
        later
    }

    pub fn statuses(&self) -> Vec<GpuStatus> {
        gpu::judge(&self.machine.gpus, &self.constraints)
    }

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

    fn explain(&self, refusal: &Refusal) -> Error {
        let integrated = pci::integrated().map(|card| card.address);
        let desktop = Desktop { integrated, wsl: devices::is_wsl() };
        let can_wait = self.after_other_sessions().try_to_choose().is_ok();
        refusal.explain(&self.statuses(), &self.request, self.permissions, can_wait, &desktop)
    }
}
