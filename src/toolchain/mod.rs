//! Finds a cuda-gdb and an nvcc that suit the machine, or fetches pinned ones.

mod cache;
mod download;
mod lock;
mod select;
mod suitability;
mod unpack;

use std::path::PathBuf;

pub use cache::{Cache, InUse};
pub use lock::Pinned;
pub use select::{compiler, debugger};
pub use suitability::Target;

use crate::host::gpu::Release;
use crate::host::toolkit::Tool;

/// The only programs of a toolchain that join `PATH`.
pub const ON_PATH: [&str; 5] =
    ["cuda-gdb", "cuda-gdbserver", "compute-sanitizer", "cuobjdump", "nvdisasm"];

/// A cuda-gdb or an nvcc, and where it comes from.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub tool: Tool,
    /// What must be installed for `tool` to exist. Nothing, if it is the host's.
    pub pinned: Option<Pinned>,
}

impl Toolchain {
    pub fn release(&self) -> Release {
        self.tool.release
    }

    /// Those of [`ON_PATH`] that a debugger's toolchain has, and where.
    pub fn programs(&self) -> Vec<(&'static str, PathBuf)> {
        let companions =
            ON_PATH[1..].iter().map(|&name| (name, self.tool.path.with_file_name(name)));
        let present = companions.filter(|(_, path)| self.pinned.is_some() || path.is_file());
        [(ON_PATH[0], self.tool.path.clone())].into_iter().chain(present).collect()
    }
}
