//! The `--report` option, and the printing of findings.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use rustix::fs::{Access, access};

use crate::error::{Context, Error, Result};
use crate::findings::Report;
use crate::ui;

#[derive(Debug, Args)]
pub struct ReportFile {
    /// Also write the findings to this file: SARIF if its name ends in .sarif, and otherwise JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

impl ReportFile {
    /// Fails if the file cannot be written. Call this before a run that may take hours.
    pub fn check(&self) -> Result<()> {
        let Some(file) = &self.report else { return Ok(()) };
        let failure = format!("cannot write {}", file.display());
        let hint = "give --report a file in a directory that you can write";
        if file.is_dir() {
            return Err(Error::new(failure).cause("it is a directory").hint(hint));
        }
        let directory = file.parent().filter(|it| !it.as_os_str().is_empty());
        let existing = if file.exists() { file } else { directory.unwrap_or(".".as_ref()) };
        access(existing, Access::WRITE_OK).context(failure).map_err(|error| error.hint(hint))
    }

    pub fn write(&self, report: &Report, cwd: &Path) -> Result<()> {
        let Some(file) = &self.report else { return Ok(()) };
        let text = match file.extension().is_some_and(|it| it.eq_ignore_ascii_case("sarif")) {
            true => ui::json_text(&report.sarif(cwd))?,
            false => ui::json_text(report)?,
        };
        fs::write(file, text).context(format!("cannot write {}", file.display()))
    }

    /// Prints a report after a program's own output, and writes the file.
    pub fn publish(&self, report: &Report, cwd: &Path) -> Result<()> {
        ui::findings(&report.text(cwd));
        self.write(report, cwd)
    }
}

/// The program's status, or 1 if the program succeeded in spite of a bug.
pub fn exit_status(program_status: u8, report: &Report) -> u8 {
    if program_status == 0 { u8::from(!report.findings.is_empty()) } else { program_status }
}
