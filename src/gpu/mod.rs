//! Decide: each GPU's state, and which ones a box gets.

mod choice;
mod id;
mod refusal;
mod servers;
mod state;
#[cfg(test)]
mod tests;

pub use choice::{Allowance, Chosen, Count, Request, choose};
pub use id::{GpuId, Visible};
pub use state::{State, Verdict, judge};
