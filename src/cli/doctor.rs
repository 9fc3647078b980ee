//! `cudabox doctor`: checks whether debugging would work here, and says what to do if not.

use clap::Args;

use super::options::BoxOptions;
use crate::config::Files;
use crate::doctor::Report;
use crate::error::{Error, Kind, Result};
use crate::ui;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub options: BoxOptions,
}

/// An invalid configuration is reported as a failed check.
pub fn main(Arguments { json, options }: &Arguments, files: Result<Files>) -> Result<u8> {
    if options.dry_run {
        return Err(Error::new("doctor has no dry run: it opens real boxes")
            .hint("`cudabox run --dry-run` prints a plan"));
    }
    let report = Report::of(files.and_then(|files| options.invocation(files)));
    if *json {
        ui::report_json(&report)?;
    } else {
        ui::report(report.lines())?;
    }
    Ok(if report.has_passed() { 0 } else { Kind::Failed as u8 })
}
