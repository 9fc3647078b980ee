//! Finds out whether an nvcc works with the host's C++ compiler and C library.
//!
//! Each nvcc refuses compilers that are newer than itself, and fails on the headers of some newer C
//! libraries. Only a compilation shows that reliably, so its result is cached.

use std::path::Path;
use std::{env, fs};

use super::toolkit::{cache_file, unboxed, write_cache};
use crate::error::{Context, Error, Result};
use crate::sys::command::output;

/// The files and the variables that the result depends on, besides nvcc itself.
const HEADER: &str = "/usr/include/features.h";
const VARIABLES: [&str; 3] = ["NVCC_CCBIN", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"];

pub fn check(nvcc: &Path) -> Result<()> {
    let compilers = ["gcc", "g++"].into_iter().flat_map(which::which);
    let files = Vec::from_iter(
        [nvcc.into(), HEADER.into()]
            .into_iter()
            .chain(compilers)
            .filter(|it: &std::path::PathBuf| it.exists()),
    );
    let cached = cache_file(&files, &format!("{:?}", VARIABLES.map(env::var_os)));
    let first_error = match cached.as_ref().and_then(|file| fs::read_to_string(file).ok()) {
        Some(text) => text,
        None => {
            compile(nvcc).inspect(|text| cached.iter().for_each(|file| write_cache(file, text)))?
        }
    };
    if first_error.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("{} does not work with this machine's C++ compiler", nvcc.display()))
        .cause(first_error))
}

/// Compiles an empty file, for which nvcc still reads CUDA's headers and the system's. Returns the
/// first error, or an empty text.
fn compile(nvcc: &Path) -> Result<String> {
    let (mut command, _tmpdir) = unboxed(nvcc);
    command.args(["-w", "-x", "cu", "-c", "/dev/null", "-o", "/dev/null"]).env("LC_ALL", "C");
    let printed = output(command).context(format!("{} does not run", nvcc.display()))?;
    let is_error =
        |line: &&str| ["error", "fatal", "No such file"].iter().any(|it| line.contains(it));
    Ok(String::from_utf8_lossy(&printed).lines().find(is_error).unwrap_or_default().trim().into())
}
