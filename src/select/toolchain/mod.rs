//! Chooses between the host's CUDA tools and the pinned ones, which cudabox downloads.
//!
//! Nothing here does I/O. The caller supplies both kinds of candidate lazily, because asking a
//! host tool for its release is slow. A candidate is examined only if no earlier one was chosen.

mod compatibility;
#[cfg(test)]
mod tests;

pub use self::compatibility::{Incompatibility, Platform, Target};
use crate::config::{Series, ToolchainChoice};
use crate::error::{Error, Result};
use crate::probe::gpu::Release;
use crate::probe::toolkit::Tool;

const NEWEST_FIRST: [Series; 2] = [Series::Cuda13, Series::Cuda12];
const INSTALL_A_TOOLKIT: &str =
    "install a CUDA toolkit that supports this GPU and driver, and set CUDA_HOME to its directory";

/// The host's copies of a tool, the preferred one first. A copy that does not run is an `Err`.
pub trait HostTools: Iterator<Item = Result<Tool>> {}
impl<T: Iterator<Item = Result<Tool>>> HostTools for T {}

/// Describes the pinned copy of a tool in one CUDA series.
pub trait PinnedTools: Fn(Series) -> Result<PinnedTool> {}
impl<T: Fn(Series) -> Result<PinnedTool>> PinnedTools for T {}

/// The facts about a pinned tool that affect the choice.
#[derive(Clone, Debug)]
pub struct PinnedTool {
    pub release: Release,
    pub is_installed: bool,
    /// Whether its packages run on this machine's processor and C library.
    pub runs_here: Result<(), Incompatibility>,
}

/// Where the chosen tool comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Host(Tool),
    Pinned(Series),
}

#[derive(Debug)]
pub struct Selection {
    pub source: Source,
    /// One sentence for each candidate that was examined and could not be used.
    pub rejections: Vec<String>,
}

/// Chooses a cuda-gdb. If `choice` is a path, `host` must yield only the cuda-gdb at that path.
pub fn debugger(
    choice: &ToolchainChoice,
    target: &Target,
    host: impl HostTools,
    pinned: impl PinnedTools,
) -> Result<Selection> {
    let mut search = Search::new("cuda-gdb", target);
    let found = match choice {
        // The host's cuda-gdb may need libraries that the image lacks. A pinned cuda-gdb comes with
        // its libraries.
        ToolchainChoice::Auto if target.is_for_image => {
            match search.among_pinned(&NEWEST_FIRST, pinned) {
                Ok(Some(series)) => Some(Source::Pinned(series)),
                Ok(None) => search.on_host(host),
                // The cache for pinned tools cannot be used, but a host tool needs no cache.
                Err(error) => Some(search.on_host(host).ok_or(error)?),
            }
        }
        ToolchainChoice::Auto => search.on_host_or_pinned(host, &NEWEST_FIRST, pinned)?,
        ToolchainChoice::Host | ToolchainChoice::At(_) => search.on_host(host),
        ToolchainChoice::Pinned(series) => {
            search.among_pinned(&[*series], pinned)?.map(Source::Pinned)
        }
    };
    let hint = match choice {
        ToolchainChoice::Auto => INSTALL_A_TOOLKIT,
        _ => "with --toolchain auto, cudabox finds or downloads a compatible cuda-gdb",
    };
    search.finish(found, hint)
}

/// Chooses the series of a pinned cuda-gdb. `required` limits the choice to one series.
pub fn pinned_debugger(
    required: Option<Series>,
    target: &Target,
    pinned: impl PinnedTools,
) -> Result<Series> {
    let allowed = required.as_ref().map_or(&NEWEST_FIRST[..], std::slice::from_ref);
    let mut search = Search::new("cuda-gdb", target);
    search.among_pinned(allowed, pinned)?.ok_or_else(|| {
        search.failure("to build for another machine, add --toolchain 12 or --toolchain 13")
    })
}

/// The cuda-gdb that an nvcc is chosen for.
#[derive(Clone, Copy, Debug)]
pub struct ChosenDebugger {
    pub release: Release,
    pub is_pinned: bool,
}

/// Chooses an nvcc of the debugger's own series. cuda-gdb cannot read all of a newer nvcc's output.
pub fn compiler(
    debugger: ChosenDebugger,
    target: &Target,
    host: impl HostTools,
    pinned: impl PinnedTools,
) -> Result<Selection> {
    let order = [if debugger.release.0 < 13 { Series::Cuda12 } else { Series::Cuda13 }];
    let host = host.map(|tool| {
        tool.and_then(|tool| match tool.release.0 == debugger.release.0 {
            true => Ok(tool),
            false => Err(Error::new(format!(
                "{} ({}) is not of cuda-gdb's series",
                tool.path.display(),
                tool.release
            ))),
        })
    });
    let mut search = Search::new("nvcc", target);
    // A box that runs an image gets the host's nvcc only if it also has the host's cuda-gdb.
    let found = if target.is_for_image && debugger.is_pinned {
        search.among_pinned(&order, pinned)?.map(Source::Pinned)
    } else {
        search.on_host_or_pinned(host, &order, pinned)?
    };
    search.finish(found, INSTALL_A_TOOLKIT)
}

/// Examines the candidates for one program, and records why each rejected one was rejected.
struct Search<'a> {
    program: &'static str,
    target: &'a Target,
    rejections: Vec<String>,
}

impl<'a> Search<'a> {
    fn new(program: &'static str, target: &'a Target) -> Self {
        Self { program, target, rejections: Vec::new() }
    }

    /// The first compatible tool.
    fn on_host(&mut self, tools: impl HostTools) -> Option<Source> {
        let mut tools = tools.peekable();
        if tools.peek().is_none() {
            let places = "on PATH, in CUDA_HOME or in /usr/local/cuda";
            self.rejections.push(format!("there is no {} {places}", self.program));
        }
        for tool in tools {
            self.rejections.push(match tool {
                Ok(tool) => match self.target.check(tool.release) {
                    Ok(()) => return Some(Source::Host(tool)),
                    Err(why) => format!("{} ({}) {why}", tool.path.display(), tool.release),
                },
                Err(error) => error.summary(),
            });
        }
        None
    }

    /// The first compatible series that needs no download, or else the first compatible series.
    fn among_pinned(
        &mut self,
        order: &[Series],
        pinned: impl PinnedTools,
    ) -> Result<Option<Series>> {
        let mut to_download = None;
        for &series in order {
            let PinnedTool { release, is_installed, runs_here } = pinned(series)?;
            match runs_here.and_then(|()| self.target.check(release)) {
                Ok(()) if is_installed => return Ok(Some(series)),
                Ok(()) => to_download = to_download.or(Some(series)),
                Err(why) => {
                    self.rejections.push(format!("the pinned {} {release} {why}", self.program));
                }
            }
        }
        Ok(to_download)
    }

    fn on_host_or_pinned(
        &mut self,
        host: impl HostTools,
        order: &[Series],
        pinned: impl PinnedTools,
    ) -> Result<Option<Source>> {
        match self.on_host(host) {
            Some(source) => Ok(Some(source)),
            None => Ok(self.among_pinned(order, pinned)?.map(Source::Pinned)),
        }
    }

    fn finish(self, found: Option<Source>, hint: &str) -> Result<Selection> {
        match found {
            Some(source) => Ok(Selection { source, rejections: self.rejections }),
            None => Err(self.failure(hint)),
        }
    }

    fn failure(self, hint: &str) -> Error {
        Error::new(format!("no {} is compatible with this machine", self.program))
            .causes(self.rejections)
            .hint(hint)
    }
}
