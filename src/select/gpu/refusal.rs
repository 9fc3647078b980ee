//! Says why a request for GPUs cannot be met, and what would meet it.

use super::choice::{Permissions, Quota};
use super::constraints::Allowlist;
use super::desktop::{Desktop, offer_allow_display};
use super::state::{GpuStatus, State};
use crate::config::{GpuId, Request};
use crate::error::Error;
use crate::lease::Share;
use crate::probe::machine::NO_GPU_HINT;
use crate::text::{counted, table};

/// Why a request for GPUs cannot be met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Fewer GPUs are available than were asked for.
    TooFew { wanted: usize },
    /// Enough are available, but the user would hold more than the policy allows.
    OverQuota(Quota),
    /// The ID matches no GPU.
    Unknown(GpuId),
    /// The ID matches several GPUs.
    Ambiguous(GpuId),
    /// The ID matches a GPU that is held, unusable or driving a display.
    Unavailable(GpuId),
}

/// The facts that decide which remedies a refusal suggests.
#[derive(Clone, Debug, Default)]
pub struct RemedyFacts {
    /// Whether the request could be met when the other sessions have ended.
    pub can_wait: bool,
    pub desktop: Desktop,
    /// The path of the user's configuration file, as a hint should show it.
    pub config_file: String,
}

impl Refusal {
    /// The error to show: the state of each relevant GPU, and the remedies that would work.
    pub fn explain(
        &self,
        statuses: &[GpuStatus],
        request: &Request,
        permissions: Permissions,
        facts: &RemedyFacts,
    ) -> Error {
        let &RemedyFacts { can_wait, ref desktop, ref config_file } = facts;
        if statuses.is_empty() {
            return Error::new("a GPU was asked for, and this machine has no NVIDIA GPU")
                .hint(NO_GPU_HINT);
        }
        let permitted = statuses.iter().filter(|status| permissions.permits(status)).count();
        let relevant: Vec<_> = match self {
            Self::Unavailable(id) => statuses.iter().filter(|it| id.matches(&it.gpu)).collect(),
            _ => statuses.iter().collect(),
        };
        // For a GPU that was asked for by name, report every obstacle, not only the first.
        let is_for_one_gpu = matches!(self, Self::Unavailable(_));
        let mut displays = relevant.clone();
        displays.retain(|it| {
            it.state() == State::Display && (is_for_one_gpu || permissions.may_share(it))
        });
        // Mention other sessions only if this launch could start after they end, or if they hold a
        // usable GPU that was asked for by name.
        let mut held = relevant.clone();
        held.retain(|it| {
            (can_wait || (is_for_one_gpu && it.unusable.is_none())) && !permissions.may_share(it)
        });

        let mut error = self.headline(request, permitted, !held.is_empty(), !displays.is_empty());
        error = error.causes(table(&Vec::from_iter(relevant.iter().map(|it| row(it)))));
        if is_for_one_gpu && permitted > 0 {
            error = error.hint("name another with --gpu, or let cudabox pick with --gpu-count 1");
        }
        if can_wait {
            error = error.hint("to queue for it, add --wait");
        }
        if matches!(self, Self::Unavailable(_) | Self::TooFew { .. }) {
            error = offer_to_widen_allowlists(
                offer_sharing(error, &held, permissions.share, config_file),
                &relevant,
            );
            if !displays.is_empty() {
                error = offer_allow_display(error, &displays, permissions, config_file);
            }
            if !displays.is_empty() && permitted == 0 && !can_wait {
                error = desktop.offer_changes(error);
            }
        }
        let is_partitioned = |it: &&GpuStatus| it.gpu.facts.as_ref().is_ok_and(|it| it.partitioned);
        if relevant.iter().any(is_partitioned) && statuses.iter().all(|it| it.gpu.mig.is_none()) {
            error = error.hint(
                "MIG has no instance yet: an administrator can make one with `nvidia-smi mig`",
            );
        }
        let has_no_remedy = error.hints.is_empty();
        error.hints(has_no_remedy.then(|| NO_GPU_HINT.into()))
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
            Self::Unavailable(id) if is_held => Error::new(format!("GPU {id} is held")),
            Self::Unavailable(id) if is_display => Error::new(format!("GPU {id} drives a display")),
            Self::Unavailable(id) => Error::new(format!("GPU {id} cannot be used")),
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
            .hint(NO_GPU_HINT),
        _ if held > 0 => Error::new(format!("{rule}, and you hold {held}"))
            .hint("ask for fewer, or end one of the sessions that `cudabox ps` lists"),
        Request::Named(_) => Error::new(rule).hint(format!("name at most {most} with --gpu")),
        Request::Unstated => Error::new(rule).hint(format!(
            "add --gpu-count {most}; by default a launch needs every GPU in CUDA_VISIBLE_DEVICES"
        )),
        _ => Error::new(rule).hint(format!("ask for fewer: --gpu-count {most}")),
    }
}

/// `held` are the GPUs that the launch cannot have because of other sessions.
fn offer_sharing(mut error: Error, held: &[&GpuStatus], share: Share, config_file: &str) -> Error {
    let leases = || held.iter().filter(|it| it.unusable.is_none()).flat_map(|it| &it.leased);
    if share != Share::None && leases().any(|lease| lease.is_reserved) {
        error = error.cause("a GPU cannot be shared while another session is waiting for it");
    }
    if leases().any(|lease| !lease.is_reserved) {
        error = error.hint("to use a GPU alongside its holder, add --share");
    }
    if leases().any(|lease| lease.is_own) {
        error = error.hint("for a second terminal in your own session: cudabox exec SESSION");
    }
    if leases().any(|lease| lease.is_own && !lease.is_reserved) {
        error = error
            .hint(format!("to share among your own sessions, put `share: own` in {config_file}"));
    }
    error
}

fn offer_to_widen_allowlists(error: Error, relevant: &[&GpuStatus]) -> Error {
    let remedies = [
        (Allowlist::SlurmJob, "ask Slurm for the GPUs that you need, as with `srun --gres=gpu:1`"),
        (Allowlist::VisibleDevices, "unset CUDA_VISIBLE_DEVICES to make the other GPUs available"),
    ];
    let applies = |list| relevant.iter().any(|status| status.excluded_by == Some(list));
    error.hints(
        remedies.into_iter().filter(|&(list, _)| applies(list)).map(|(_, remedy)| remedy.into()),
    )
}

fn row(status: &GpuStatus) -> [String; 3] {
    [
        format!("GPU {}", status.gpu.label()),
        status.gpu.name.clone(),
        format!("{}: {}", status.state(), status.reason()),
    ]
}
