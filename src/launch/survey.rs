//! Judges the machine's GPUs, for the verbs that report on them or choose one.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::gpu::{
    self, Allowance, Chosen, Circumstances, Desktop, Quota, Refusal, Request, Tenure, Verdict,
    Visible,
};
use crate::host::gpu::Gpu;
use crate::host::machine::Machine;
use crate::host::{devices, display, pci, slurm, user};
use crate::lease::{self, Key, Ledger, Session, Ticket};
use crate::settings::Settings;
use crate::ui::listed;

/// The machine and its leases at one moment, as one user's request sees them.
#[derive(Clone)]
pub struct Survey {
    pub machine: Machine,
    pub ledger: Ledger,
    pub request: Request,
    pub allowance: Allowance,
    circumstances: Circumstances,
}

impl Survey {
    pub fn new(machine: Machine, settings: &Settings) -> Self {
        let policy = settings.policy.clone().unwrap_or_default();
        let mut survey = Self {
            ledger: Ledger::default(),
            request: settings.gpus.clone().unwrap_or_default(),
            allowance: Allowance {
                display: settings.allow_display == Some(true),
                share: settings.share.unwrap_or_default(),
                quota: policy.most_per_user.map(|most| Quota { most, held: 0 }),
            },
            circumstances: Circumstances {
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
            self.ledger = lease::ledger();
        }
        self.describe_leases(&[]);
        if let Some(quota) = &mut self.allowance.quota {
            quota.held = self.ledger.held_by_user(user::uid()).len();
        }
    }

    /// Finds out who the holders are, which takes a word with each. Returns their sessions.
    pub fn name_holders(&mut self) -> Vec<Session> {
        let sessions = if self.ledger.is_empty() { Vec::new() } else { lease::sessions() };
        self.describe_leases(&sessions);
        sessions
    }

    fn describe_leases(&mut self, sessions: &[Session]) {
        for gpu in self.machine.gpus.iter().map(Key::of) {
            let holders = self.ledger.holders(gpu);
            let names = holders.iter().map(|&id| {
                let named: Vec<_> = sessions.iter().filter(|it| it.badge.id == id).collect();
                if named.is_empty() { "a session that gives no name".into() } else { listed(named) }
            });
            let users = self.ledger.users(gpu);
            let tenure = Tenure {
                reason: format!("held by {}", listed(names)),
                is_partly_own: users.contains(&user::uid()),
                is_own: users == [user::uid()],
                is_reserved: false,
            };
            match holders.is_empty() {
                true => self.circumstances.leases.remove(&gpu),
                false => self.circumstances.leases.insert(gpu, tenure),
            };
        }
    }

    /// Counts as held whatever is due to those who queued before this ticket, or before now.
    pub fn yield_to_waiters(&mut self, ticket: Option<Ticket>) {
        self.set_aside(self.ledger.reserved_from(ticket));
    }

    pub fn set_aside(&mut self, gpus: impl IntoIterator<Item = Key>) {
        let reason = "kept for a session that is waiting".to_owned();
        let tenure = Tenure { reason, is_partly_own: false, is_own: false, is_reserved: true };
        self.circumstances.leases.extend(gpus.into_iter().map(|gpu| (gpu, tenure.clone())));
    }

    /// How things will stand once every other session has ended.
    pub fn when_vacated(&self) -> Self {
        let mut later = self.clone();
        let is_held = |gpu: &&mut Gpu| !self.ledger.holders(Key::of(gpu)).is_empty();
        for facts in later.machine.gpus.iter_mut().filter(is_held).flat_map(|gpu| &mut gpu.facts) {
            facts.compute.iter_mut().for_each(Vec::clear);
        }
        later.circumstances.leases.clear();
        later.allowance.quota.iter_mut().for_each(|quota| quota.held = 0);
        later
    }

    pub fn verdicts(&self) -> Vec<Verdict> {
        gpu::judge(&self.machine.gpus, &self.circumstances)
    }

    pub fn lists_gpus(&self) -> bool {
        matches!(self.request, Request::Named(_))
            || (self.request == Request::Unstated && self.circumstances.visible.is_some())
    }

    pub fn try_to_choose(&self) -> Result<Chosen, Refusal> {
        let visible = self.circumstances.visible.as_ref();
        gpu::choose(&self.verdicts(), &self.request, visible, self.allowance)
    }

    pub fn choose(&self) -> Result<Chosen> {
        self.try_to_choose().map_err(|refusal| self.explain(&refusal))
    }

    fn explain(&self, refusal: &Refusal) -> Error {
        let integrated = pci::integrated().map(|card| card.address);
        let desktop = Desktop { integrated, wsl: devices::is_wsl() };
        let can_wait = self.when_vacated().try_to_choose().is_ok();
        refusal.explain(&self.verdicts(), &self.request, self.allowance, can_wait, &desktop)
    }
}
