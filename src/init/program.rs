//! Checks the user's program from inside the box. This is needed when the program comes from an
//! image or a mount, because cudabox cannot see those files from outside.

use std::ffi::OsString;
use std::path::Path;

use super::setup::SHELL;
use crate::error::{Error, Kind, Result};
use crate::probe::libraries::{Environment, GLIBC_LOADER};
use crate::probe::program::Program;
use crate::protocol::{Job, ProgramCheck};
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

/// Fails unless the program can start. Returns the job's command line. If a tool such as cuda-gdb
/// runs the program, the tool is checked too. The program's name in the tool's arguments is then
/// replaced with the program's interpreter, if any, and its full path.
pub fn resolve(job: &Job, check: ProgramCheck) -> Result<Vec<OsString>> {
    let environment = Environment::from_iter(job.environment.clone());
    let probe = |name: &OsString, remedy: &str| {
        Program::probe(name, job.cwd.as_ref(), &environment).map_err(|error| {
            if check.is_in_image { reword_for_image(error, remedy) } else { error }
        })
    };
    let mut argv = job.argv.clone();
    let program =
        probe(&argv[check.index], "build it in the image: cudabox run --image IMAGE make")?;
    if check.index > 0 {
        if !argv.starts_with(&job.attach.cudabox) {
            probe(&argv[0], "a pinned toolchain needs only glibc 2.28: --toolchain 12 or 13")?;
        }
        argv.splice(check.index..=check.index, program.argv);
        // By default gdb starts the program through a shell, and an image may have none.
        if argv.starts_with(&job.attach.debugger) && !Path::new(SHELL).exists() {
            argv.splice(1..1, ["-iex", "set startup-with-shell off"].map(Into::into));
        }
    }
    Ok(argv)
}

fn reword_for_image(error: Error, remedy: &str) -> Error {
    let hint = match error.kind {
        Kind::NotFound => "from the host, the box has only the project directory and any --mount",
        _ => remedy,
    };
    Error { message: format!("{} in the image", error.message), hints: vec![hint.into()], ..error }
}
