//! Decisions that need no I/O: each GPU's state, and the choice of GPUs and toolchain.

pub mod gpu;
pub mod toolchain;
