//! Opens real boxes: one on each runtime, and one that stops in a kernel.

use std::ffi::OsString;
use std::path::Path;
use std::thread;

use super::{Report, Status, kernel};
use crate::error::{Error, Result};
use crate::session;
use crate::settings::RuntimeChoice;

const RUNTIMES: [RuntimeChoice; 3] =
    [RuntimeChoice::Bwrap, RuntimeChoice::Docker, RuntimeChoice::Podman];

impl Report {
    /// `options` are those of the box that is to stop in a kernel, if there is a GPU for it.
    pub fn trials(&mut self, debugger: Option<&Path>, options: Option<&Vec<OsString>>) {
        let skipped = || Error::new("not tried, because of what failed above");
        let Some(debugger) = debugger else {
            self.add("runtimes", Status::Skipped, skipped());
            return self.add("kernel", Status::Skipped, skipped());
        };
        let options = options.filter(|_| self.is_sound());
        thread::scope(|scope| {
            let boxes =
                RUNTIMES.map(|runtime| (runtime, scope.spawn(move || open(runtime, debugger))));
            let stop = options.map(|options| stop_in_kernel(options));
            for (runtime, outcome) in boxes {
                outcome.join().into_iter().for_each(|it| self.prefer(runtime.to_string(), it));
            }
            match stop {
                Some(stop) => drop(self.require("kernel", stop, Clone::clone)),
                None => self.add("kernel", Status::Skipped, skipped()),
            }
        });
    }
}

fn open(runtime: RuntimeChoice, debugger: &Path) -> Result<String> {
    let mut command = session::errand()?;
    command.args(["run", "--quiet", "--no-gpu", "--image=none", "--runtime", &runtime.to_string()]);
    command.arg("--toolchain").arg(debugger).args(["/bin/sh", "-c", ":"]);
    match session::outcome_of(command) {
        Ok(_) => Ok("it opens a box".into()),
        Err(error) => {
            let cause =
                error.causes.first().and_then(|it| it.strip_prefix(&format!("{runtime}: ")));
            Err(Error::new(cause.map_or_else(|| error.summary(), Into::into)).hints(error.hints))
        }
    }
}

fn stop_in_kernel(options: &[OsString]) -> Result<String> {
    let mut command = session::errand()?;
    command.args(["debug", "--batch", "--gdb-arg=-nx", "--gdb-arg=--readnever"]);
    command.args(["--ex", "set cuda break_on_launch application", "--ex", "run"]);
    // On to its end, so that the driver does not have to clear up after a killed kernel.
    command.args(["--ex", "continue"]).args(options).arg("--image=none");
    let cudabox = command.get_program().to_owned();
    command.arg(cudabox).arg("box-kernel");
    let said = session::outcome_of(command)?;
    if said.contains("Switching focus to CUDA kernel") && said.contains(kernel::NAME) {
        return Ok("cuda-gdb stopped in a real kernel, inside a box".into());
    }
    let is_news = |line: &&str| !line.is_empty() && !line.starts_with(['[', ' ']);
    Err(Error::new("cuda-gdb did not stop in the kernel")
        .causes(said.lines().filter(is_news).map(Into::into))
        .hint("docs/troubleshooting.md explains each of cuda-gdb's messages"))
}
