//! Decide: each GPU's state, and which ones a box gets.

mod choice;
mod desktop;
mod id;
mod refusal;
mod servers;
mod state;
#[cfg(test)]
mod tests;

pub use choice::{Allowance, Chosen, Count, Request, choose};
pub use desktop::Desktop;
pub use id::{GpuId, Visible};
pub use state::{Circumstances, Preemption, State, Verdict, judge};
