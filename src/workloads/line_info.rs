//! Makes the compilers that run inside a program give their kernels lines, or full debug information.
//!
//! Triton and Inductor record lines by default. What is built differently goes to cudabox's own
//! cache, so that the user's ordinary runs never load it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::launch::{Invocation, Launch};
use crate::plan::Workload;
use crate::probe::mounts::Mount;
use crate::sys::fs::{entries, file_name};
use crate::toolchain::Cache;

/// Without this option of ptxas, a kernel whose last write faults can end before the GPU reports
/// the fault. Even a blocking launch then returns, and its stack is lost.
const WAIT_FOR_FAULTS: &str = "--make-errors-visible-at-exit";
/// What gives the kernels of Triton and Numba their variables.
const FOR_DEBUGGING: [(&str, &str); 4] = [
    ("LLVM_EXTRACT_DI_LOCAL_VARIABLES", "1"),
    ("DISABLE_PTXAS_OPT", "1"),
    ("NUMBA_CUDA_DEBUGINFO", "1"),
    ("NUMBA_OPT", "0"),
];
/// The oldest release that is known to have XLA's option for lines. An unknown option is fatal.
const JAX_WITH_LINES: [u32; 3] = [0, 4, 38];

/// How kernels are built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Build {
    Lines,
    /// Each kernel also waits for its own faults before it ends.
    LinesAndWaiting,
    /// With their variables, and with no optimization.
    Debug,
}

/// Returns the directory, by its path on the host, where CuPy saves the sources of its kernels.
pub fn enable(launch: &Launch, workload: &mut Workload, build: Build) -> Option<PathBuf> {
    let invocation = launch.invocation;
    // The host must not run code that an image has put in the cache.
    let owner = if invocation.has_image() { "images" } else { "host" };
    let name = if build == Build::Debug { format!("{owner}-debug") } else { owner.into() };
    let cache = Cache::locate().map(|cache| cache.kernels().join(name)).ok();
    let cache = cache.filter(|cache| fs::create_dir_all(cache).is_ok() && is_writable(cache));
    if invocation.has_image() {
        workload.mounts.extend(cache.iter().map(|cache| Mount::writable(cache, cache)));
    }
    // Without a cache, the kernels are built again in each session.
    let directory = cache.clone().unwrap_or_else(|| launch.directories().scratch);
    let mut variables: Vec<(_, OsString)> = vec![
        ("TORCH_EXTENSIONS_DIR", directory.join("torch").into()),
        // ccache cannot see `NVCC_APPEND_FLAGS`, and would mix up the two builds.
        ("CCACHE_DISABLE", "1".into()),
        ("CUPY_CACHE_DIR", directory.join("cupy").into()),
        ("CUPY_CACHE_SAVE_CUDA_SOURCE", "1".into()),
        ("CUPY_CUDA_COMPILE_WITH_DEBUG", "1".into()),
        ("CUTE_DSL_LINEINFO", "1".into()),
    ];
    // A source file is compiled with `-G`, which nvcc does not accept together with `-lineinfo`.
    let may_compile = workload.source().is_none();
    let has_jax = has_recent_jax(invocation, workload);
    let options = &mut workload.appended_options;
    let flags = if build == Build::Debug { "-g -G" } else { "-lineinfo -Xcompiler -g1" };
    options.extend(may_compile.then_some(("NVCC_APPEND_FLAGS", flags)));
    options.extend(has_jax.then_some(("XLA_FLAGS", "--xla_gpu_generate_line_info=true")));
    if build != Build::Lines {
        // Inductor's cache does not keep builds with different options apart.
        variables.push(("TORCHINDUCTOR_CACHE_DIR", directory.join("inductor").into()));
    }
    if build == Build::Debug {
        variables.extend(FOR_DEBUGGING.map(|(name, value)| (name, value.into())));
        variables.push(("TRITON_CACHE_DIR", directory.join("triton").into()));
        variables.push(("NUMBA_CACHE_DIR", directory.join("numba").into()));
    }
    if build == Build::LinesAndWaiting && may_compile {
        options.push(("PTXAS_OPTIONS", WAIT_FOR_FAULTS));
        if ptxas_accepts(invocation, WAIT_FOR_FAULTS) {
            options.extend(["-Xptxas", WAIT_FOR_FAULTS].map(|it| ("NVCC_APPEND_FLAGS", it)));
        }
    }
    let not_passed = variables.into_iter().filter(|(name, _)| !invocation.settings.sets(name));
    workload.variables.extend(not_passed.map(|(name, value)| (name, Some(value))));
    cache.map(|cache| cache.join("cupy"))
}

fn is_writable(directory: &Path) -> bool {
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The host's program of this name. A box that runs an image has other programs.
fn on_path(invocation: &Invocation, name: &str) -> Option<PathBuf> {
    let path = invocation.environment.get(OsStr::new("PATH")).filter(|_| !invocation.has_image());
    which::which_in(name, Some(path?), &invocation.cwd).ok()
}

/// Asks each toolkit that a build may choose.
fn ptxas_accepts(invocation: &Invocation, option: &str) -> bool {
    let named = ["CUDA_HOME", "CUDA_PATH"].map(|it| invocation.environment.get(OsStr::new(it)));
    let named = named.into_iter().flatten().map(|toolkit| Path::new(toolkit).join("bin/ptxas"));
    let beside_nvcc = on_path(invocation, "nvcc").and_then(|it| it.canonicalize().ok());
    let usual = beside_nvcc.unwrap_or("/usr/local/cuda/bin/nvcc".into()).with_file_name("ptxas");
    let accepts = |ptxas| {
        Command::new(ptxas).args([option, "--version"]).output().is_ok_and(|it| it.status.success())
    };
    !invocation.has_image() && named.chain([usual]).all(accepts)
}

/// Looks in the Python installation that has the program, if it is a Python program, or else in
/// that of `python3`.
fn has_recent_jax(invocation: &Invocation, workload: &Workload) -> bool {
    let executable = workload.program().and_then(|program| program.executable.clone());
    let executable = executable.filter(|it| file_name(it).starts_with("python"));
    let python = executable.or_else(|| on_path(invocation, "python3"));
    let libraries = python.iter().filter_map(|it| Some(it.parent()?.with_file_name("lib")));
    let versions = libraries.flat_map(entries).filter(|it| file_name(it).starts_with("python3"));
    let is_recent = |package: PathBuf| {
        let name = file_name(&package);
        let numbers = name.strip_prefix("jaxlib-").unwrap_or_default().split('.');
        numbers.map_while(|number| number.parse::<u32>().ok()).ge(JAX_WITH_LINES)
    };
    !invocation.has_image()
        && versions.flat_map(|it| entries(it.join("site-packages"))).any(is_recent)
}
