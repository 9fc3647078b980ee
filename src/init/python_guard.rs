//! Keeps a devcontainer from running another Python than its image's, where only the image's own
//! user may run that one. A shell would take the next Python on `PATH`, and say nothing.
//!
//! So a script of the same name comes first on `PATH`, and calls [`run`]. The script is removed if
//! the container's start-up commands make the right Python usable.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use super::image_access::{denial, is_denied};
use super::setup::{SHELL, write_script};
use crate::error::{Context, Error, Kind, Result};
use crate::probe::program::cannot_execute;
use crate::protocol::inside;
use crate::text::shell_quoted;
use crate::ui;

/// The hidden verb that runs [`run`].
pub const VERB: &str = "box-python";
const PROGRAMS: [&str; 4] = ["python", "python3", "pip", "pip3"];
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// No script is removed after this long, because a shell may have remembered its path.
const START_UP: Duration = Duration::from_secs(60);

pub struct PythonGuard {
    denied: Vec<&'static str>,
    since: Instant,
}

impl PythonGuard {
    pub fn install() -> Result<Self> {
        let denied = Vec::from_iter(PROGRAMS.into_iter().filter(|name| is_first_denied(name)));
        let cudabox = shell_quoted(&inside::command_in_image(inside::ROOT).map(Into::into));
        for name in &denied {
            let text = format!("#!{SHELL}\nexec {cudabox} {VERB} {name} -- \"$@\"\n");
            write_script(&script(name), text.as_bytes()).context(format!("cannot guard {name}"))?;
        }
        Ok(Self { denied, since: Instant::now() })
    }

    /// Removes the scripts of the programs that have been opened. Returns when to call this again.
    pub fn update(&mut self) -> Option<Duration> {
        let age = Some(self.since.elapsed()).filter(|&age| age < START_UP)?;
        for name in self.denied.extract_if(.., |name| !is_first_denied(name)) {
            let _ = fs::remove_file(script(name));
        }
        (!self.denied.is_empty()).then(|| MIN_INTERVAL.max(age / 50))
    }
}

/// Executes the first program of this name on `PATH`, or fails if the user may not run that one.
/// A closed directory may or may not have the program. For that, it prints the error and goes on.
pub fn run(name: &str, arguments: &[OsString]) -> Error {
    for path in candidates(name) {
        if !is_denied(&path) {
            let error = Command::new(&path).args(arguments).exec();
            return cannot_execute(&path, Error::new(error.to_string()));
        }
        if path.exists() {
            return denial(&path).kind(Kind::CannotExecute);
        }
        ui::error(&denial(&path));
    }
    Error::new(format!("PATH has no {name} that you can run")).kind(Kind::NotFound)
}

fn script(name: &str) -> PathBuf {
    inside::path(inside::BIN).join(name)
}

fn is_first_denied(name: &str) -> bool {
    candidates(name).first().is_some_and(|path| is_denied(path))
}

/// The places on `PATH` that have the program, or may have it, except the guard's own script.
fn candidates(name: &str) -> Vec<PathBuf> {
    let search = env::var_os("PATH").unwrap_or_default();
    let paths = env::split_paths(&search).map(|directory| directory.join(name));
    let is_script = |path: &PathBuf| path.canonicalize().is_ok_and(|it| it == script(name));
    paths
        .filter(|path| is_denied(path) || (which::which(path).is_ok() && !is_script(path)))
        .collect()
}
