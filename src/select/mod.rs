//! Pure decisions: each GPU's state, and the choice of GPUs, toolchain and runtime.

pub mod gpu;
pub mod toolchain;
