//! The checks that cudabox makes before a launch, made from inside for a box on an image.

use std::ffi::OsString;
use std::path::Path;

use super::furnish::SHELL;
use crate::error::{Error, Kind, Result};
use crate::probe::libraries::GLIBC_LOADER;
use crate::probe::program::Program;
use crate::protocol::Job;
use crate::sys::fs::{entries, file_name};

pub fn check_glibc() -> Result<()> {
    if Path::new(GLIBC_LOADER).exists() {
        return Ok(());
    }
    let is_musl = entries("/lib").iter().any(|path| file_name(path).starts_with("ld-musl"));
    let problem = if is_musl { "the image is built on musl" } else { "the image has no glibc" };
    Err(Error::new(format!("{problem}, and CUDA needs glibc"))
        .cause(format!("{GLIBC_LOADER} is missing"))
        .hint("use an image based on Debian, Ubuntu or Red Hat"))
}

/// The job's command, once the word at `program` is known to start. A debugger needs it resolved.
pub fn resolve(job: &Job, program: usize) -> Result<Vec<OsString>> {
    let probe = |word: &OsString, remedy: &str| {
        Program::probe(word, job.cwd.as_ref(), &job.environment).map_err(|error| {
            let hint = match error.kind {
                Kind::NotFound => {
                    "of the host's files, the box has the project directory and any --mount"
                }
                _ => remedy,
            };
            Error {
                message: format!("{} in the image", error.message),
                hints: vec![hint.into()],
                ..error
            }
        })
    };
    let mut words = job.command.clone();
    let found = probe(&words[program], "build it in the image: cudabox run --image IMAGE make")?;
    if program > 0 {
        probe(&words[0], "a pinned toolchain needs only glibc 2.28: --toolchain 12 or 13")?;
        words.splice(program..=program, found.words);
        if words.starts_with(&job.debugger) && !Path::new(SHELL).exists() {
            words.splice(1..1, ["-iex", "set startup-with-shell off"].map(Into::into));
        }
    }
    Ok(words)
}
