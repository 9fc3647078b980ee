//! `cudabox stacks`: says where each process and kernel of a running job is.

use clap::Args;
use rustix::process::Pid;

use super::options::HostOption;
use super::report::ReportFile;
use crate::config::{Files, Settings};
use crate::error::{Error, Result};
use crate::findings::Report;
use crate::launch::Invocation;
use crate::probe::descendants::{ProcessInfo, list_descendants};
use crate::probe::machine::Machine;
use crate::session::{find_own, find_own_exactly, find_with_process};
use crate::toolchain::Target;
use crate::ui::{self, Ui};
use crate::workloads::sources::Sources;
use crate::workloads::stacks;

#[derive(Debug, Args)]
pub struct Arguments {
    /// A session's name or its first letters, or a process ID; that process's descendants are included
    #[arg(value_name = "SESSION|PID")]
    job: String,
    #[command(flatten)]
    report: ReportFile,
    #[command(flatten)]
    pub remote: HostOption,
}

pub fn main(Arguments { job, report: file, .. }: &Arguments, files: Result<Files>) -> Result<()> {
    file.check()?;
    let mut report = match job.parse().ok().filter(|_| find_own_exactly(job).is_err()) {
        Some(pid) => of_process(pid, files)?,
        None => stacks::of_session(&find_own(job)?, None)?,
    };
    Sources::default().add_to(&mut report);
    let cwd = std::env::current_dir().unwrap_or_default();
    ui::report(report.text(&cwd))?;
    file.write(&report, &cwd)
}

fn of_process(pid: u32, files: Result<Files>) -> Result<Report> {
    if let Some((session, pid_inside)) = find_with_process(pid) {
        return stacks::of_session(&session, pid_inside);
    }
    let id = pid.try_into().ok().and_then(Pid::from_raw);
    let Some((id, root)) = id.and_then(|id| Some((id, ProcessInfo::of(id)?))) else {
        return Err(Error::new(format!("there is no process {pid}"))
            .hint("`cudabox ps` lists the sessions"));
    };
    let processes: Vec<_> = [root].into_iter().chain(list_descendants(id)).collect();
    if processes.iter().all(|process| !process.uses_gpu) {
        return stacks::of_processes(&processes, "cuda-gdb".as_ref());
    }
    let invocation = Invocation::new(files?, Settings::default(), Ui::Normal)?;
    let Machine { driver, gpus, .. } = Machine::probe()?;
    let capabilities = gpus.iter().flat_map(|gpu| &gpu.facts).map(|it| it.capability).collect();
    let (debugger, _in_use) =
        invocation.debugger(&Target { driver, capabilities, is_for_image: false })?;
    stacks::of_processes(&processes, &debugger.tool.path)
}
