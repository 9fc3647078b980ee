//! Finds the candidates for cuda-gdb and nvcc on this machine, and lets the `select` module choose.

use std::iter::once_with;
use std::path::PathBuf;

use super::cache::RESET_CACHE;
use super::pinned::{PackageSet, Pinned};
use super::{Cache, Toolchain};
use crate::config::{Series, ToolchainChoice};
use crate::error::{Error, Result};
use crate::probe::host_compiler;
use crate::probe::toolkit::{self, Tool};
use crate::select::toolchain::{
    self as select, ChosenDebugger, HostTools, PinnedTools, Selection, Source, Target,
};
use crate::ui::Ui;

/// Finds the cuda-gdb to use. It may still have to be installed.
pub fn debugger(choice: &ToolchainChoice, target: &Target, ui: Ui) -> Result<Toolchain> {
    let set = PackageSet::Debugger;
    let selection = match choice {
        ToolchainChoice::At(location) => {
            let path = toolkit::find_at(location, set.program()).ok_or_else(|| {
                Error::new(format!("there is no cuda-gdb at {}", location.display()))
                    .hint("give --toolchain a CUDA toolkit's directory, such as /usr/local/cuda")
            })?;
            let is_in_cache = || Cache::locate().is_ok_and(|it| location.starts_with(it.path()));
            let host = once_with(|| Tool::probe(path));
            select::debugger(choice, target, host, pinned_tools(set)).map_err(|error| {
                if is_in_cache() {
                    Error { hints: vec![RESET_CACHE.into()], ..error }
                } else {
                    error
                }
            })
        }
        _ => select::debugger(choice, target, host_tools(None, set), pinned_tools(set)),
    };
    to_toolchain(selection?, set, ui)
}

/// Finds a pinned cuda-gdb. `required` limits the choice to one series (a major CUDA release).
pub fn pinned(required: Option<Series>, target: &Target, ui: Ui) -> Result<Pinned> {
    let set = PackageSet::Debugger;
    let pinned = Pinned::new(select::pinned_debugger(required, target, pinned_tools(set))?, set)?;
    ui.detail(format!("using the pinned {pinned}"));
    Ok(pinned)
}

/// Finds an nvcc for `debugger`. The nvcc of the debugger's own toolkit is tried first.
pub fn compiler(debugger: &Toolchain, target: &Target, ui: Ui) -> Result<Toolchain> {
    let set = PackageSet::Compiler;
    let sibling = Some(debugger.tool.path.with_file_name(set.program())).filter(|it| it.is_file());
    let debugger =
        ChosenDebugger { release: debugger.release(), is_pinned: debugger.pinned.is_some() };
    // In an image, nvcc uses the image's C++ compiler.
    let checked = |tool: Tool| match target.is_for_image {
        true => Ok(tool),
        false => host_compiler::check(&tool.path).map(|()| tool),
    };
    let host = host_tools(sibling, set).map(|tool| tool.and_then(checked));
    let selection = select::compiler(debugger, target, host, pinned_tools(set));
    to_toolchain(selection?, set, ui)
}

/// The host's tools, starting with `first`. The iterator is lazy: it searches the host, and runs
/// each tool, only when the caller asks for that item.
fn host_tools(first: Option<PathBuf>, set: PackageSet) -> impl HostTools {
    let others = once_with(move || toolkit::find(set.program())).flatten();
    let skipped = first.clone();
    first.into_iter().chain(others.filter(move |it| Some(it) != skipped.as_ref())).map(Tool::probe)
}

fn pinned_tools(set: PackageSet) -> impl PinnedTools {
    move |series| Ok(Pinned::new(series, set)?.as_candidate())
}

fn to_toolchain(selection: Selection, set: PackageSet, ui: Ui) -> Result<Toolchain> {
    selection.rejections.iter().for_each(|rejection| ui.detail(rejection));
    Ok(match selection.source {
        Source::Host(tool) => Toolchain { tool, pinned: None },
        Source::Pinned(series) => Pinned::new(series, set)?.into(),
    })
}
