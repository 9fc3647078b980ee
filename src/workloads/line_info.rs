//! Makes the compilers that run inside a program record line information for their kernels.
//!
//! Triton and Inductor do so by default. What the others build goes to cudabox's own cache, so that
//! the user's ordinary runs never load it.

use std::fs;
use std::path::PathBuf;

use crate::launch::Launch;
use crate::plan::Workload;
use crate::probe::mounts::Mount;
use crate::toolchain::Cache;

/// Returns the directory, by its path on the host, where CuPy saves the sources of its kernels.
pub fn enable(launch: &Launch, workload: &mut Workload) -> Option<PathBuf> {
    let settings = &launch.invocation.settings;
    let cache = Cache::locate().map(|cache| cache.kernels()).ok();
    let cache = cache.filter(|cache| fs::create_dir_all(cache).is_ok() && is_writable(cache));
    if launch.invocation.has_image() {
        workload.mounts.extend(cache.iter().map(|cache| Mount::writable(cache, cache)));
    }
    // Without a cache, the kernels are built again in each session.
    let directory = cache.clone().unwrap_or_else(|| launch.directories().scratch);
    let variables = [
        ("TORCH_EXTENSIONS_DIR", directory.join("torch").into()),
        // ccache cannot see `NVCC_APPEND_FLAGS`, and would mix up the two builds.
        ("CCACHE_DISABLE", "1".into()),
        ("CUPY_CACHE_DIR", directory.join("cupy").into()),
        ("CUPY_CACHE_SAVE_CUDA_SOURCE", "1".into()),
        ("CUPY_CUDA_COMPILE_WITH_DEBUG", "1".into()),
        ("CUTE_DSL_LINEINFO", "1".into()),
    ];
    let not_passed = variables.into_iter().filter(|(name, _)| !settings.sets(name));
    workload.variables.extend(not_passed.map(|(name, value)| (name, Some(value))));
    // A source file is compiled with `-G`, which nvcc does not accept together with `-lineinfo`.
    if workload.source().is_none() {
        workload.appended_options.push(("NVCC_APPEND_FLAGS", "-lineinfo -Xcompiler -g1"));
    }
    cache.map(|cache| cache.join("cupy"))
}

fn is_writable(directory: &std::path::Path) -> bool {
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK).is_ok()
}
