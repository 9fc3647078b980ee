//! Opens real boxes: one on each runtime, and one in which cuda-gdb breaks in a CUDA kernel.

use std::path::Path;
use std::thread;
use std::time::Duration;

use super::{KERNEL_VERB, Report, Status, kernel};
use crate::config::{Request, RuntimeChoice, Wait};
use crate::debugger::GdbOptions;
use crate::error::{Error, Result};
use crate::launch::{Invocation, Launch};
use crate::plan::Workload;
use crate::session::Outcome;
use crate::sys::fs::own_program;
use crate::workloads::run;

const TIMEOUT: Duration = Duration::from_secs(20);
const RUNTIMES: [RuntimeChoice; 4] =
    [RuntimeChoice::Bwrap, RuntimeChoice::Docker, RuntimeChoice::Podman, RuntimeChoice::Landlock];

impl Report {
    /// The kernel runs on `gpu`. That trial is skipped if `gpu` is `None` or an earlier check
    /// failed.
    pub(super) fn trials(
        &mut self,
        invocation: &Invocation,
        debugger: Option<&Path>,
        gpu: Option<Request>,
    ) {
        let skipped = || Error::new("not tried, because of what failed above");
        let Some(invocation) = &debugger.map(|debugger| invocation.internal(debugger)) else {
            self.add("runtimes", Status::Skipped, skipped());
            return self.add("kernel", Status::Skipped, skipped());
        };
        let gpu = gpu.filter(|_| self.has_passed());
        thread::scope(|scope| {
            let boxes =
                RUNTIMES.map(|it| (it, scope.spawn(move || open_box(invocation.clone(), it))));
            let stop = gpu.map(|gpu| stop_in_kernel(invocation.clone(), gpu));
            for (runtime, result) in boxes {
                result.join().into_iter().for_each(|it| self.optional(runtime.to_string(), it));
            }
            match stop {
                Some(stop) => drop(self.required("kernel", stop, Clone::clone)),
                None => self.add("kernel", Status::Skipped, skipped()),
            }
        });
    }
}

fn open_box(mut invocation: Invocation, runtime: RuntimeChoice) -> Result<String> {
    invocation.settings.runtime = Some(runtime);
    invocation.settings.gpus = Some(Request::None);
    let workload = run::workload(&invocation, &"/bin/sh".into(), &["-c".into(), ":".into()])?;
    let Outcome { exit, output, .. } = run_captured(&invocation, workload)?;
    if exit.status() == 0 {
        return Ok("it opens a box".into());
    }
    Err(Error::new(format!("a shell in its box failed with status {}", exit.status()))
        .causes(output.lines().take(4).map(Into::into))
        .hint(format!("to see more, try `cudabox run --verbose --runtime {runtime} true`")))
}

fn stop_in_kernel(mut invocation: Invocation, gpu: Request) -> Result<String> {
    invocation.settings.gpus = Some(gpu);
    invocation.settings.wait = Some(Wait::No);
    let commands = ["set cuda break_on_launch application", "run"];
    let options = GdbOptions::scripted(&["set auto-load python-scripts off"], &commands);
    let (subject, arguments) = invocation.subject(&[own_program()?.into(), KERNEL_VERB.into()])?;
    let mut workload = Workload { subject: Some(subject), arguments, ..options.workload() };
    workload.tool_arguments.push("--args".into());
    let output = run_captured(&invocation, workload)?.output;
    if output.contains("Switching focus to CUDA kernel") && output.contains(kernel::NAME) {
        return Ok("cuda-gdb stopped in a real kernel, inside a box".into());
    }
    // gdb puts its notices about threads in brackets.
    let is_relevant = |line: &&str| !line.is_empty() && !line.starts_with(['[', ' ']);
    Err(Error::new("cuda-gdb did not stop in the kernel")
        .causes(output.lines().filter(is_relevant).take(8).map(Into::into))
        .hint("docs/troubleshooting.md explains each of cuda-gdb's messages"))
}

fn run_captured(invocation: &Invocation, mut workload: Workload) -> Result<Outcome> {
    workload.streams.is_captured = true;
    Launch::new(invocation, None, "doctor".as_ref())?.run_within(&workload, TIMEOUT)
}
