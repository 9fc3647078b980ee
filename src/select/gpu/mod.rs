//! Decide: each GPU's state, and which ones a box gets.

mod choice;
mod constraints;
mod desktop;
mod refusal;
mod servers;
mod state;
#[cfg(test)]
mod tests;
mod visible;

pub use choice::{ChosenGpus, Permissions, Quota, choose};
pub use constraints::{Constraints, LeaseState};
pub use desktop::Desktop;
pub use refusal::Refusal;
pub use state::{GpuStatus, Preemption, State, judge};
pub use visible::Visible;
