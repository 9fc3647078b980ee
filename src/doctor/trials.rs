//! Opens real boxes: one on each runtime, and one that stops in a kernel.

use std::path::Path;
use std::thread;
use std::time::Duration;

use super::{Report, Status, kernel};
use crate::config::{RuntimeChoice, Settings};
use crate::error::{Error, Result};
use crate::lease::Share;
use crate::probe::gpu::Uuid;
use crate::session::Errand;

const PATIENCE: Duration = Duration::from_secs(20);
const RUNTIMES: [RuntimeChoice; 3] =
    [RuntimeChoice::Bwrap, RuntimeChoice::Docker, RuntimeChoice::Podman];

impl Report {
    /// The kernel is tried on `gpu`, if there is one.
    pub fn trials(&mut self, debugger: Option<&Path>, gpu: Option<&Uuid>, settings: &Settings) {
        let skipped = || Error::new("not tried, because of what failed above");
        let Some(debugger) = debugger else {
            self.add("runtimes", Status::Skipped, skipped());
            return self.add("kernel", Status::Skipped, skipped());
        };
        let gpu = gpu.filter(|_| self.is_sound());
        thread::scope(|scope| {
            let boxes =
                RUNTIMES.map(|runtime| (runtime, scope.spawn(move || open(runtime, debugger))));
            let stop = gpu.map(|gpu| stop_in_kernel(gpu, debugger, settings));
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
    let mut errand = Errand::new("run", runtime, debugger)?;
    errand.0.args(["--quiet", "--no-gpu", "--image=none", "/bin/sh", "-c", ":"]);
    match errand.outcome(PATIENCE) {
        Ok(_) => Ok("it opens a box".into()),
        Err(error) => {
            let cause =
                error.causes.first().and_then(|it| it.strip_prefix(&format!("{runtime}: ")));
            Err(Error::new(cause.map_or_else(|| error.summary(), Into::into)).hints(error.hints))
        }
    }
}

fn stop_in_kernel(gpu: &Uuid, debugger: &Path, settings: &Settings) -> Result<String> {
    let mut errand = Errand::new("debug", settings.runtime.unwrap_or_default(), debugger)?;
    let command = &mut errand.0;
    command.args(["--image=none", "--wait=0", "--gpu", &gpu.0]);
    command.args((settings.allow_display == Some(true)).then_some("--allow-display"));
    command.args((settings.share == Some(Share::Any)).then_some("--share"));
    command.args([
        "--batch",
        "--gdb-arg=-nx",
        "--gdb-arg=-iex",
        "--gdb-arg=set auto-load python-scripts off",
    ]);
    command.args(["--ex", "set cuda break_on_launch application", "--ex", "run"]);
    command.arg(crate::sys::fs::own_program()?).arg("box-kernel");
    let said = errand.outcome(PATIENCE)?;
    if said.contains("Switching focus to CUDA kernel") && said.contains(kernel::NAME) {
        return Ok("cuda-gdb stopped in a real kernel, inside a box".into());
    }
    let is_news = |line: &&str| !line.is_empty() && !line.starts_with(['[', ' ']);
    Err(Error::new("cuda-gdb did not stop in the kernel")
        .causes(said.lines().filter(is_news).take(8).map(Into::into))
        .hint("docs/troubleshooting.md explains each of cuda-gdb's messages"))
}
