//! Chooses and installs the cuda-gdb and the nvcc that a workload needs.

use super::Invocation;
use crate::config::ToolchainChoice;
use crate::error::{Error, Result};
use crate::plan::{ToolFiles, Tools, Workload};
use crate::probe::toolkit::Feature;
use crate::probe::{devices, host_compiler, libraries};
use crate::toolchain::{self, InUse, Pinned, Target, Toolchain};

pub(super) struct Toolchains {
    /// The driver and the GPUs that these tools were chosen for.
    pub target: Target,
    debugger: Toolchain,
    compiler: Option<Toolchain>,
    /// A pinned C++ compiler, if nvcc does not work with the host's.
    host_compiler: Option<Toolchain>,
    /// The host's cuda-gdb, if it was passed over only because it lacks this feature.
    fallback: Option<(Toolchain, Feature)>,
}

impl Toolchains {
    pub fn choose(invocation: &Invocation, workload: &Workload, target: Target) -> Result<Self> {
        let choice = invocation.settings.toolchain.clone().unwrap_or_default();
        let (mut debugger, mut fallback) =
            (toolchain::debugger(&choice, &target, invocation.ui)?, None);
        let is_missing = |&it: &Feature| debugger.pinned.is_none() && !debugger.tool.has(it);
        if let Some(feature) = workload.features.iter().copied().find(is_missing) {
            let pinned = (choice == ToolchainChoice::Auto)
                .then(|| toolchain::pinned(None, &target, invocation.ui));
            match pinned.and_then(Result::ok) {
                Some(pinned) => {
                    fallback = Some((std::mem::replace(&mut debugger, pinned.into()), feature))
                }
                None => invocation.ui.notice(lacks(&debugger, feature)),
            }
        }
        if workload.needs_sanitizer {
            check_sanitizer(&debugger, &target)?;
        }
        let compiler =
            workload.source().map(|_| toolchain::compiler(&debugger, &target, invocation.ui));
        Ok(Self {
            compiler: compiler.transpose()?,
            host_compiler: None,
            debugger,
            target,
            fallback,
        })
    }

    pub fn are_installed(&self) -> bool {
        self.all().all(Toolchain::is_installed)
    }

    /// Fetches what is missing. The tools stay installed until the result is dropped.
    pub fn install(&mut self, invocation: &Invocation) -> Result<Vec<InUse>> {
        let mirror = invocation.settings.mirror.as_ref();
        if let Some((host, feature)) = self.fallback.take()
            && let Err(error) = self.debugger.provide(mirror, invocation.ui)
        {
            invocation.ui.notice(error.summary());
            invocation.ui.notice(lacks(&host, feature));
            self.debugger = host;
        }
        let provide = |it: &Toolchain| it.provide(mirror, invocation.ui).transpose();
        let mut in_use: Vec<_> = self.all().filter_map(provide).collect::<Result<_>>()?;
        // Only an installed nvcc can be tried.
        let pinned_nvcc =
            self.compiler.as_ref().filter(|it| it.pinned.is_some() && !self.target.is_for_image);
        if let Some(Err(why)) = pinned_nvcc.map(|it| host_compiler::check(&it.tool.path)) {
            let compiler = Toolchain::from(Pinned::host_compiler()?);
            invocation.ui.detail(why.summary());
            in_use.extend(provide(&compiler).transpose().map_err(|it| it.cause(why.summary()))?);
            self.host_compiler = Some(compiler);
        }
        Ok(in_use)
    }

    pub fn files(&self) -> Tools {
        let files_of = |toolchain| files_of(toolchain, &self.target);
        Tools {
            debugger: files_of(&self.debugger),
            compiler: self.compiler.as_ref().map(files_of),
            host_compiler: self.host_compiler.as_ref().map(files_of),
        }
    }

    fn all(&self) -> impl Iterator<Item = &Toolchain> {
        [&self.debugger].into_iter().chain(&self.compiler)
    }
}

fn lacks(debugger: &Toolchain, feature: Feature) -> String {
    let loss = match feature {
        Feature::Python => {
            "`python`, `py-bt`, DAP and the check for breakpoints that are never hit"
        }
        Feature::Tui => "--tui and `layout`",
    };
    format!("{debugger} has no {feature}, so {loss} will not work")
}

fn files_of(toolchain: &Toolchain, target: &Target) -> ToolFiles {
    let needs_libraries = target.is_for_image && toolchain.pinned.is_none();
    let libraries =
        needs_libraries.then(|| libraries::of(&toolchain.tool.path, &Default::default()));
    ToolFiles {
        libraries: libraries.and_then(Result::ok).unwrap_or_default(),
        path: toolchain.tool.path.clone(),
        root: toolchain.root().into(),
        programs: toolchain.programs(),
        release: toolchain.release(),
        is_pinned: toolchain.pinned.is_some(),
        description: toolchain.to_string(),
    }
}

fn check_sanitizer(toolchain: &Toolchain, target: &Target) -> Result<()> {
    if target.capabilities.is_empty() && !devices::is_jetson() {
        return Err(Error::new("compute-sanitizer needs a GPU, and the box would have none")
            .hint(
                "`cudabox gpus` lists this machine's GPUs; to use another machine, add --host NAME",
            )
            .hint("`cudabox why` and `cudabox debug` work on host code with no GPU"));
    }
    if toolchain.programs().iter().all(|(name, _)| *name != "compute-sanitizer") {
        return Err(Error::new(format!("there is no compute-sanitizer beside {toolchain}"))
            .hint("a pinned toolchain has one: add --toolchain 12 or 13"));
    }
    Ok(())
}
