//! Decide: each GPU's state, and which ones a box gets.

mod choice;
mod constraints;
mod desktop;
mod id;
mod refusal;
mod servers;
mod state;
#[cfg(test)]
mod tests;

pub use choice::{ChosenGpus, Count, Permissions, Quota, Request, choose};
pub use constraints::{Constraints, LeaseState, Policy};
pub use desktop::Desktop;
pub use id::{GpuId, Visible};
pub use refusal::Refusal;
pub use state::{GpuStatus, Preemption, State, judge};
