//! Decide: each GPU's state, and which ones a box gets.

mod choice;
mod circumstances;
mod desktop;
mod id;
mod refusal;
mod servers;
mod state;
#[cfg(test)]
mod tests;

pub use choice::{Allowance, Chosen, Count, Quota, Request, choose};
pub use circumstances::{Circumstances, Policy, Tenure};
pub use desktop::Desktop;
pub use id::{GpuId, Visible};
pub use refusal::Refusal;
pub use state::{Preemption, State, Verdict, judge};
