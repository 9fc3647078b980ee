//! `cudabox check`: runs compute-sanitizer on a program, in a box.

use clap::Args;

use super::options::{BoxOptions, ProgramArguments};
use super::report::{ReportFile, exit_status};
use crate::config::Files;
use crate::error::{Error, Result};
use crate::sys::signals::{TERMINATING, status_after};
use crate::text::enumerated;
use crate::workloads::check::{self, CheckOptions, Results, SanitizerTool};
use crate::workloads::line_info::{self, Build};
use crate::workloads::sources::Sources;

/// The sanitizer's options through which cudabox gets the results.
const RESERVED_OPTIONS: [&str; 3] = ["--xml", "--save", "--log-file"];

#[derive(Debug, Args)]
pub struct Arguments {
    /// What to look for (repeatable); the program runs once for each
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', default_value = "memcheck")]
    tool: Vec<SanitizerTool>,
    /// Also find GPU memory that is never freed; this adds memcheck to the tools
    #[arg(long)]
    leaks: bool,
    /// Pass an argument to compute-sanitizer itself (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sanitizer_arg: Vec<String>,
    /// Show compute-sanitizer's own output, in place of the findings
    #[arg(long, conflicts_with = "report")]
    raw: bool,
    #[command(flatten)]
    report: ReportFile,
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub options: BoxOptions,
}

pub fn main(arguments: &Arguments, files: Files) -> Result<u8> {
    let Arguments { report: file, program, options, .. } = arguments;
    let check = arguments.check_options()?;
    let invocation = options.invocation(files)?;
    let (subject, program_arguments) = invocation.subject(&program.command)?;
    file.check()?;

    let (wanted, mut done) = (arguments.tools(), Vec::new());
    let (mut results, mut status, mut copies) = (Results::default(), 0, None);
    for &tool in &wanted {
        let launch = options.launch(&invocation, program.name())?;
        let mut workload =
            check::workload(&launch, tool, &check, subject.clone(), &program_arguments);
        copies = line_info::enable(&launch, &mut workload, Build::Lines);
        if wanted.len() > 1 {
            invocation.ui.note(format!("running {tool} ({} of {})", done.len() + 1, wanted.len()));
        }
        let latest = if options.dry_run || check.is_raw {
            options.run(&launch, &workload)?
        } else {
            let outcome = launch.run(&workload)?;
            let read = || results.add_run(tool, outcome.artifacts.as_deref());
            invocation.ui.while_busy("reading the results", read);
            outcome.exit.status()
        };
        done.push(tool);
        status = if status == 0 { latest } else { status };
        if TERMINATING.iter().any(|signal| latest == status_after(signal.as_raw())) {
            break;
        }
    }
    if options.dry_run || check.is_raw {
        return Ok(status);
    }

    let mut report = results.into_report()?;
    Sources::of_session(&invocation, copies).add_to(&mut report);
    if report.findings.is_empty() {
        let notes = check::limits(&invocation.settings, &subject, &done, status);
        report.notes.splice(0..0, notes);
        invocation.ui.notice(format!("0 errors from {}", enumerated(&done)));
    }
    file.publish(&report, &invocation.cwd)?;
    Ok(exit_status(status, &report))
}

impl Arguments {
    fn tools(&self) -> Vec<SanitizerTool> {
        let is_wanted = |tool: &SanitizerTool| {
            self.tool.iter().any(|it| it == tool || *it == SanitizerTool::All)
                || (self.leaks && *tool == SanitizerTool::Memcheck)
        };
        SanitizerTool::EACH.into_iter().filter(is_wanted).collect()
    }

    fn check_options(&self) -> Result<CheckOptions<'_>> {
        let (finds_leaks, is_raw) = (self.leaks, self.raw);
        let check = CheckOptions { finds_leaks, is_raw, sanitizer_arguments: &self.sanitizer_arg };
        if check.has("--tool") {
            return Err(Error::new("--sanitizer-arg cannot choose the tool").hint("use --tool"));
        }
        match RESERVED_OPTIONS.into_iter().find(|option| check.has(option) && !is_raw) {
            Some(option) => Err(Error::new(format!("cudabox needs {option} to read the results"))
                .hint("add --raw to use it yourself")),
            None => Ok(check),
        }
    }
}
