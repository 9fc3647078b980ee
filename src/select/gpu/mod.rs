//! Decides each GPU's state, and which GPUs a box gets. It does no I/O: callers pass the facts in.

mod choice;
mod constraints;
mod desktop;
#[cfg(test)]
mod examples;
#[cfg(test)]
mod properties;
mod refusal;
mod servers;
mod state;
mod visible;

pub use choice::{ChosenGpus, Permissions, Quota, choose};
pub use constraints::{Constraints, LeaseState};
pub use desktop::Desktop;
pub use refusal::{Refusal, RemedyFacts};
pub use state::{GpuStatus, Preemption, State, judge};
pub use visible::Visible;
