//! `cudabox stacks`: says where each process and kernel of a running job is.

use clap::Args;

use super::options::HostOption;
use super::report::ReportFile;
use crate::config::{Files, Settings};
use crate::error::Result;
use crate::findings::Report;
use crate::launch::Invocation;
use crate::probe::descendants::{ProcessInfo, list_descendants};
use crate::session::{Found, find_session_or_process};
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
    let mut report = match find_session_or_process(job)? {
        Found::Session(session, root) => stacks::of_session(&session, root)?,
        Found::Process(root) => of_process(root, files)?,
    };
    Sources::default().add_to(&mut report);
    let cwd = std::env::current_dir().unwrap_or_default();
    ui::report(report.text(&cwd))?;
    file.write(&report, &cwd)
}

fn of_process(root: ProcessInfo, files: Result<Files>) -> Result<Report> {
    let descendants = root.id().map(list_descendants).unwrap_or_default();
    let processes: Vec<_> = [root].into_iter().chain(descendants).collect();
    if processes.iter().all(|process| !process.uses_gpu) {
        return stacks::of_processes(&processes, None);
    }
    let invocation = Invocation::new(files?, Settings::default(), Ui::Normal)?;
    let (debugger, _in_use) = invocation.debugger_for_any_gpu()?;
    stacks::of_processes(&processes, Some(&debugger.tool))
}
