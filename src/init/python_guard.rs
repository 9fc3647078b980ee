//! Keeps a devcontainer from running another Python than its image's, where only the image's own
//! user may run that one. A shell would take the next Python on `PATH`, and say nothing.
//!
//! Until the user can run the right one, a script of the same name comes first on `PATH`, and
//! prints the error. A closed directory may have no Python at all, so there the script goes on to the
//! next one.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use super::image_access::{denial, is_denied};
use super::setup::{SHELL, write_script};
use crate::error::{Context, Kind, Result};
use crate::protocol::inside::{self, ROOT};
use crate::text::shell_quoted;
use crate::ui;

const PROGRAMS: [&str; 4] = ["python", "python3", "pip", "pip3"];
const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub struct PythonGuard {
    denied: Vec<&'static str>,
    since: Instant,
}

impl PythonGuard {
    pub fn install() -> Result<Self> {
        let mut denied = Vec::new();
        for name in PROGRAMS {
            let Some(path) = denied_path(name) else { continue };
            let message = shell_quoted(&[ui::error_text(&denial(&path)).into()]);
            let (path, status) = (shell_quoted(&[path.into()]), Kind::CannotExecute as u8);
            let text = format!(
                "#!{SHELL}\nprintf %s {message} >&2\n[ -e {path} ] && exit {status}\n\
                 exec \"$(PATH=${{PATH##*{ROOT}/bin:}} command -v {name})\" \"$@\"\n"
            );
            write_script(&script(name), text.as_bytes()).context(format!("cannot guard {name}"))?;
            denied.push(name);
        }
        Ok(Self { denied, since: Instant::now() })
    }

    /// Removes the scripts of the programs that have been opened. Returns when to call this again.
    pub fn update(&mut self) -> Option<Duration> {
        for name in self.denied.extract_if(.., |name| denied_path(name).is_none()) {
            let _ = fs::remove_file(script(name));
        }
        (!self.denied.is_empty()).then(|| MIN_INTERVAL.max(self.since.elapsed() / 50))
    }
}

fn script(name: &str) -> PathBuf {
    inside::path("bin").join(name)
}

/// The program that the image's own user would find on `PATH`, if this user may not run it.
fn denied_path(name: &str) -> Option<PathBuf> {
    let search = env::var_os("PATH")?;
    let mut paths = env::split_paths(&search).map(|directory| directory.join(name));
    paths.find(|path| is_denied(path) || path.exists()).filter(|path| is_denied(path))
}
