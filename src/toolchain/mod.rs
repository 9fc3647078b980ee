//! Finds a cuda-gdb and an nvcc that work on this machine, or installs pinned ones.
//!
//! A *pinned* tool is one whose exact conda packages are listed in a lock file in `images/`.

mod cache;
mod clean;
mod download;
mod find;
mod install;
mod pinned;
mod unpack;

use std::fmt;
use std::path::{Path, PathBuf};

pub use cache::{Cache, InUse};
pub use find::{compiler, debugger, pinned};
pub use pinned::Pinned;

use crate::config::Mirror;
use crate::error::Result;
use crate::probe::gpu::Release;
use crate::probe::toolkit::Tool;
pub use crate::select::toolchain::Target;
use crate::ui::Ui;

/// The programs of a toolchain that a box has on `PATH`. The debugger is first.
pub const ON_PATH: [&str; 5] =
    ["cuda-gdb", "cuda-gdbserver", "compute-sanitizer", "cuobjdump", "nvdisasm"];

/// A cuda-gdb or an nvcc, and where it comes from.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub tool: Tool,
    /// The packages that contain `tool`, or `None` if the tool is the host's.
    pub pinned: Option<Pinned>,
}

impl Toolchain {
    pub fn release(&self) -> Release {
        self.tool.release
    }

    /// Whether the tool can run with no download. For a pinned tool, this costs one `stat`.
    pub fn is_installed(&self) -> bool {
        self.pinned.as_ref().is_none_or(Pinned::is_installed)
    }

    /// Installs the tool if it is missing. `clean` does not remove it while the returned value
    /// exists.
    pub fn provide(&self, mirror: Option<&Mirror>, ui: Ui) -> Result<Option<InUse>> {
        if self.pinned.is_none() {
            self.tool.remember();
        }
        self.pinned.as_ref().map(|pinned| pinned.provide(mirror, ui)).transpose()
    }

    /// The directory above the tool's `bin`.
    pub fn root(&self) -> &Path {
        self.tool.path.ancestors().nth(2).unwrap_or(&self.tool.path)
    }

    /// The name and the path of each program of [`ON_PATH`] that this toolchain has.
    pub fn programs(&self) -> Vec<(&'static str, PathBuf)> {
        let others = ON_PATH[1..].iter().map(|&name| (name, self.tool.path.with_file_name(name)));
        let present = others.filter(|(_, path)| self.pinned.is_some() || path.is_file());
        [(ON_PATH[0], self.tool.path.clone())].into_iter().chain(present).collect()
    }
}

impl From<Pinned> for Toolchain {
    fn from(pinned: Pinned) -> Self {
        Self {
            tool: Tool { path: pinned.program(), release: pinned.release },
            pinned: Some(pinned),
        }
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = match &self.pinned {
            None => "the host's",
            Some(_) if self.is_installed() => "pinned",
            Some(_) => "pinned, to be fetched",
        };
        write!(f, "{} ({}, {origin})", self.tool.path.display(), self.release())
    }
}
