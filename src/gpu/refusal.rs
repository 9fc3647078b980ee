//! Says why a request for GPUs cannot be met, and what would meet it.

use super::choice::Allowance;
use super::desktop::{Desktop, offer_flag};
use super::id::GpuId;
use super::state::{State, Verdict};
use crate::error::Error;
use crate::ui::{counted, table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooFew { wanted: usize },
    Unknown(GpuId),
    Ambiguous(GpuId),
    Withheld(GpuId),
}

impl Refusal {
    pub fn explain(&self, verdicts: &[Verdict], allowance: Allowance, desktop: &Desktop) -> Error {
        if verdicts.is_empty() {
            return Error::new("a GPU was asked for, and this machine has no NVIDIA GPU")
                .hint("to work on host code alone, add --no-gpu");
        }
        let permitted = verdicts.iter().filter(|verdict| allowance.permits(verdict)).count();
        let concerned: Vec<_> = match self {
            Self::Withheld(id) => verdicts.iter().filter(|it| id.matches(&it.gpu)).collect(),
            _ => verdicts.iter().collect(),
        };
        let in_state =
            |state| Vec::from_iter(concerned.iter().copied().filter(|it| it.state() == state));
        let displays = in_state(State::Display);
        let display = !displays.is_empty();
        let error = match self {
            Self::Unknown(id) => Error::new(format!("this machine has no GPU {id}"))
                .hint("give --gpu an index from this list"),
            Self::Ambiguous(id) => Error::new(format!("more than one GPU's UUID starts with {id}"))
                .hint("give more of the UUID; `cudabox gpus --json` lists them"),
            Self::Withheld(id) if display => Error::new(format!("GPU {id} drives a display")),
            Self::Withheld(id) => Error::new(format!("GPU {id} cannot be used")),
            Self::TooFew { wanted } if permitted > 0 => Error::new(format!(
                "{} were asked for, and only {permitted} can be given",
                counted(*wanted, "GPU")
            ))
            .hint(format!("ask for fewer: --gpu-count {permitted}")),
            Self::TooFew { .. } if display => Error::new("no GPU is free of a display"),
            Self::TooFew { .. } => Error::new("no GPU can be used"),
        };
        let mut error = error.causes(table(&Vec::from_iter(concerned.iter().map(|it| row(it)))));
        if matches!(self, Self::Withheld(_)) && permitted > 0 {
            error = error.hint("leave out --gpu, and cudabox picks one that it may use");
        }
        if matches!(self, Self::Withheld(_) | Self::TooFew { .. }) {
            if concerned.iter().any(|it| it.reason().contains("CUDA_VISIBLE_DEVICES")) {
                error = error.hint("unset CUDA_VISIBLE_DEVICES to bring the other GPUs in");
            }
            if display {
                error = offer_flag(error, &displays, allowance);
            }
            if display && permitted == 0 {
                error = desktop.offer_changes(error);
            }
        }
        if error.hints.is_empty() {
            error = error.hint("to work on host code alone, use --no-gpu");
        }
        error
    }
}

fn row(verdict: &Verdict) -> [String; 3] {
    [
        format!("GPU {}", verdict.gpu.label()),
        verdict.gpu.name.clone(),
        format!("{}: {}", verdict.state(), verdict.reason()),
    ]
}
