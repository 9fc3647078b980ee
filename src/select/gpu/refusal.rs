//! Says why a request for GPUs cannot be met, and what would meet it.

use super::choice::{Permissions, Quota};
use super::constraints::Bound;
use super::desktop::{Desktop, offer_flag};
use super::state::{GpuStatus, State};
use crate::config::{GpuId, Request};
use crate::error::Error;
use crate::probe::machine::WITHOUT_GPU;
use crate::probe::user;
use crate::text::{counted, table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooFew { wanted: usize },
    OverQuota(Quota),
    Unknown(GpuId),
    Ambiguous(GpuId),
    Withheld(GpuId),
}

impl Refusal {
    /// `can_wait` is whether the request could be met once other sessions have ended.
    pub fn explain(
        &self,
        statuses: &[GpuStatus],
        request: &Request,
        permissions: Permissions,
        can_wait: bool,
        desktop: &Desktop,
    ) -> Error {
        if statuses.is_empty() {
            return Error::new("a GPU was asked for, and this machine has no NVIDIA GPU")
                .hint(WITHOUT_GPU);
        }
        let permitted = statuses.iter().filter(|verdict| permissions.permits(verdict)).count();
        let concerned: Vec<_> = match self {
            Self::Withheld(id) => statuses.iter().filter(|it| id.matches(&it.gpu)).collect(),
            _ => statuses.iter().collect(),
        };
        // Of a GPU that was asked for by name, every obstacle is told at once.
        let is_named = matches!(self, Self::Withheld(_));
        let mut displays = concerned.clone();
        displays
            .retain(|it| it.state() == State::Display && (is_named || permissions.may_join(it)));
        let mut held = concerned.clone();
        held.retain(|it| {
            (can_wait || (is_named && it.unusable.is_none())) && !permissions.may_join(it)
        });

        let mut error = self.headline(request, permitted, !held.is_empty(), !displays.is_empty());
        error = error.causes(table(&Vec::from_iter(concerned.iter().map(|it| row(it)))));
        if is_named && permitted > 0 {
            error = error.hint("name another with --gpu, or let cudabox pick with --gpu-count 1");
        }
        if can_wait {
            error = error.hint("to queue for it, add --wait");
        }
        if matches!(self, Self::Withheld(_) | Self::TooFew { .. }) {
            error = offer_bounds(offer_sharing(error, &held), &concerned);
            if !displays.is_empty() {
                error = offer_flag(error, &displays, permissions);
            }
            if !displays.is_empty() && permitted == 0 && !can_wait {
                error = desktop.offer_changes(error);
            }
        }
        let is_partitioned = |it: &&GpuStatus| it.gpu.facts.as_ref().is_ok_and(|it| it.partitioned);
        if concerned.iter().any(is_partitioned) && statuses.iter().all(|it| it.gpu.mig.is_none()) {
            error = error.hint(
                "MIG has no instance yet: an administrator can make one with `nvidia-smi mig`",
            );
        }
        let is_hopeless = error.hints.is_empty();
        error.hints(is_hopeless.then(|| WITHOUT_GPU.into()))
    }

    fn headline(
        &self,
        request: &Request,
        permitted: usize,
        is_held: bool,
        is_display: bool,
    ) -> Error {
        match self {
            Self::Unknown(id) => Error::new(format!("this machine has no GPU {id}"))
                .hint("give --gpu an index from this list"),
            Self::Ambiguous(id) => Error::new(format!("more than one GPU's UUID starts with {id}"))
                .hint("give more of the UUID; `cudabox gpus --json` lists them"),
            Self::OverQuota(quota) => over_quota(*quota, request),
            Self::Withheld(id) if is_held => Error::new(format!("GPU {id} is held")),
            Self::Withheld(id) if is_display => Error::new(format!("GPU {id} drives a display")),
            Self::Withheld(id) => Error::new(format!("GPU {id} cannot be used")),
            Self::TooFew { wanted } if (1..*wanted).contains(&permitted) => Error::new(format!(
                "{} were asked for, and only {permitted} can be given",
                counted(*wanted, "GPU")
            ))
            .hint(format!("ask for fewer: --gpu-count {permitted}")),
            Self::TooFew { .. } if is_held => Error::new("no GPU is free"),
            Self::TooFew { .. } if is_display => Error::new("no GPU is free of a display"),
            Self::TooFew { .. } => Error::new("no GPU can be used"),
        }
    }
}

fn over_quota(Quota { most, held }: Quota, request: &Request) -> Error {
    let rule = format!("this machine's policy allows each user {}", counted(most, "GPU"));
    match request {
        _ if most == 0 => Error::new(rule)
            .hint("ask an administrator to raise max_gpus_per_user")
            .hint(WITHOUT_GPU),
        _ if held > 0 => Error::new(format!("{rule}, and you hold {held}"))
            .hint("ask for fewer, or end one of the sessions that `cudabox ps` lists"),
        Request::Named(_) => Error::new(rule).hint(format!("name at most {most} with --gpu")),
        Request::Unstated => Error::new(rule).hint(format!(
            "add --gpu-count {most}; without it, CUDA_VISIBLE_DEVICES asks for all that it lists"
        )),
        _ => Error::new(rule).hint(format!("ask for fewer: --gpu-count {most}")),
    }
}

fn offer_sharing(mut error: Error, held: &[&GpuStatus]) -> Error {
    let mut leases = held.iter().filter(|it| it.unusable.is_none()).flat_map(|it| &it.leased);
    if leases.clone().any(|lease| !lease.is_reserved) {
        error = error.hint("to use a GPU alongside its holder, add --share");
    }
    if leases.any(|lease| lease.is_own) {
        error = error.hint("for a second terminal in your own session: cudabox exec SESSION").hint(
            format!(
                "to share among your own sessions, put `share: own` in {}",
                user::config_file_name()
            ),
        );
    }
    error
}

fn offer_bounds(error: Error, concerned: &[&GpuStatus]) -> Error {
    let ways = [
        (Bound::Allocation, "ask Slurm for the GPUs that you need, as with `srun --gres=gpu:1`"),
        (Bound::Variable, "unset CUDA_VISIBLE_DEVICES to bring the other GPUs in"),
    ];
    let applies = |bound| concerned.iter().any(|verdict| verdict.outside == Some(bound));
    error.hints(ways.into_iter().filter(|&(bound, _)| applies(bound)).map(|(_, way)| way.into()))
}

fn row(verdict: &GpuStatus) -> [String; 3] {
    [
        format!("GPU {}", verdict.gpu.label()),
        verdict.gpu.name.clone(),
        format!("{}: {}", verdict.state(), verdict.evidence()),
    ]
}
