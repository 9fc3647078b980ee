//! Chooses between the host's CUDA tools and the pinned ones.

use std::path::PathBuf;

use super::lock::{Pinned, Set};
use super::{Cache, Target, Toolchain};
use crate::config::{Series, ToolchainChoice};
use crate::error::{Error, Result};
use crate::probe::toolkit::{self, Tool};
use crate::ui::Ui;

const NEWEST_FIRST: [Series; 2] = [Series::Cuda13, Series::Cuda12];

pub fn debugger(choice: &ToolchainChoice, target: &Target, ui: Ui) -> Result<Toolchain> {
    let (host, pinned) = match choice {
        // The host's may need libraries that an image lacks. A pinned one brings its own.
        ToolchainChoice::Auto if target.is_for_image => {
            let pinned = first_suitable(Set::Debugger, Vec::new(), &NEWEST_FIRST, target, ui);
            return pinned.or_else(|_| debugger(&ToolchainChoice::Host, target, ui));
        }
        ToolchainChoice::Auto => (toolkit::find("cuda-gdb"), NEWEST_FIRST.to_vec()),
        ToolchainChoice::Host => (toolkit::find("cuda-gdb"), Vec::new()),
        ToolchainChoice::Pinned(series) => (Vec::new(), vec![*series]),
        ToolchainChoice::At(place) => {
            let found = toolkit::find_at(place, "cuda-gdb").ok_or_else(|| {
                Error::new(format!("there is no cuda-gdb at {}", place.display()))
                    .hint("give --toolchain a CUDA toolkit's directory, such as /usr/local/cuda")
            })?;
            (vec![found], Vec::new())
        }
    };
    first_suitable(Set::Debugger, host, &pinned, target, ui).map_err(|error| match choice {
        _ if !error.hints.is_empty() => error,
        ToolchainChoice::Auto => error.hint(OWN_TOOLKIT),
        ToolchainChoice::At(place)
            if Cache::locate().is_ok_and(|it| place.starts_with(it.path())) =>
        {
            error.hint("`cudabox clean` resets the cache")
        }
        _ => error.hint("with --toolchain auto, cudabox finds or fetches one that suits"),
    })
}

/// The newest pinned debugger that suits, among those allowed.
pub fn pinned(series: Option<Series>, target: &Target, ui: Ui) -> Result<Pinned> {
    let allowed = series.map_or(NEWEST_FIRST.to_vec(), |series| vec![series]);
    let found = first_suitable(Set::Debugger, Vec::new(), &allowed, target, ui);
    let pinned = found.and_then(|it| it.pinned.ok_or_else(|| Error::new("none is pinned")));
    pinned.map_err(|error| error.hint("for another machine, name one: --toolchain 12 or 13"))
}

/// An nvcc to go with a debugger: its own toolkit's, another of the host's, or a pinned one.
pub fn compiler(debugger: &Toolchain, target: &Target, ui: Ui) -> Result<Toolchain> {
    let beside = Some(debugger.tool.path.with_file_name("nvcc")).filter(|nvcc| nvcc.is_file());
    let mut host: Vec<_> = beside.into_iter().chain(toolkit::find("nvcc")).collect();
    host.retain(|_| !target.is_for_image || debugger.pinned.is_none());
    let mut pinned = NEWEST_FIRST;
    if debugger.release().0 < 13 {
        pinned.reverse();
    }
    first_suitable(Set::Compiler, host, &pinned, target, ui)
        .map_err(|error| if error.hints.is_empty() { error.hint(OWN_TOOLKIT) } else { error })
}

const OWN_TOOLKIT: &str =
    "install a CUDA toolkit that supports this GPU and driver, and set CUDA_HOME to it";

fn first_suitable(
    set: Set,
    host: Vec<PathBuf>,
    pinned: &[Series],
    target: &Target,
    ui: Ui,
) -> Result<Toolchain> {
    let name = set.program();
    let mut objections = Vec::new();
    if host.is_empty() && pinned.len() != 1 && !target.is_for_image {
        objections.push(format!("no {name} is on PATH, in CUDA_HOME or in /usr/local/cuda"));
    }
    for path in host {
        let objection = match Tool::probe(path) {
            Ok(tool) => match target.objection(tool.release) {
                Some(why) => format!("{} ({}) {why}", tool.path.display(), tool.release),
                None => return Ok(Toolchain { tool, pinned: None }),
            },
            Err(error) => error.summary(),
        };
        ui.detail(&objection);
        objections.push(objection);
    }

    let mut suitable = Vec::new();
    for &series in pinned {
        let pinned = Pinned::new(series, set)?;
        let release = pinned.release;
        match pinned.objection().or_else(|| target.objection(release)) {
            Some(why) => objections.push(format!("the pinned {name} {release} {why}")),
            None => suitable.push(pinned),
        }
    }
    // Where both series would do, the one that needs no download is the better.
    suitable.sort_by_key(|pinned| !pinned.is_installed());
    let pinned = suitable
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(format!("no {name} suits this machine")).causes(objections))?;
    let tool = Tool { path: pinned.program(), release: pinned.release };
    Ok(Toolchain { tool, pinned: Some(pinned) })
}
