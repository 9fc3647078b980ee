//! Reads the files that compute-sanitizer has written, and deletes them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::{RECORD_LIMIT, SanitizerTool};
use crate::error::{Error, Result};
use crate::findings::Report;
use crate::findings::sanitizer::Summary;
use crate::sys::fs::{entries, file_name, remove_tree};

/// Each line of the sanitizer's log starts with this.
const PREFIX: &str = "========= ";

/// What one or more runs of the sanitizer have found.
#[derive(Default)]
pub struct Results {
    summary: Summary,
    /// Why a part of the program was not checked.
    failures: Vec<Error>,
    notes: Vec<String>,
}

impl Results {
    pub fn add_run(&mut self, tool: SanitizerTool, artifacts: Option<&Path>) {
        let mut logs = artifacts.map(entries).unwrap_or_default();
        logs.retain(|file| file.extension().is_some_and(|it| it == "log"));
        if logs.is_empty() {
            let error = Error::new("compute-sanitizer checked no process");
            self.failures.push(error.hint("add --raw to see its own output"));
        }
        let rank = |log: &Path| file_name(log).split('.').next()?.parse::<u32>().ok();
        logs.sort_by_key(|log| rank(log));
        for log in &logs {
            if let Err(mut error) = self.add_process(tool, log, rank(log)) {
                error.message +=
                    &rank(log).map(|rank| format!(" for rank {rank}")).unwrap_or_default();
                self.failures.push(error.hint("add --raw to see its own output"));
            }
        }
        artifacts.map(remove_tree);
    }

    /// With no finding, a failure of the sanitizer is an error, so that it is not taken for a pass.
    pub fn into_report(mut self) -> Result<Report> {
        if self.summary.is_empty() && !self.failures.is_empty() {
            return Err(self.failures.remove(0));
        }
        let mut report = self.summary.into_report();
        self.notes.extend(self.failures.iter().map(Error::summary));
        self.notes.dedup();
        report.notes.extend(self.notes);
        Ok(report)
    }

    fn add_process(&mut self, tool: SanitizerTool, log: &Path, rank: Option<u32>) -> Result<()> {
        let records = File::open(log.with_extension("xml")).ok();
        let count =
            records.map(|file| self.summary.add_file(BufReader::new(file), rank)).transpose()?;
        if count >= Some(RECORD_LIMIT) {
            self.notes.push(format!(
                "{tool} records only the first {RECORD_LIMIT} errors, so the counts are too low, and a later bug may be hidden"
            ));
        }
        if count.unwrap_or(0) > 0 {
            return Ok(());
        }
        // With no records, only the log says whether the program was checked at all.
        let lines = File::open(log).into_iter().flat_map(|file| BufReader::new(file).lines());
        let lines = lines.map_while(Result::ok).take(100);
        let lines: Vec<_> =
            lines.filter_map(|it| Some(it.strip_prefix(PREFIX)?.to_owned())).collect();
        let says = |text| lines.iter().any(|line| line.contains(text));
        if says("before first instrumented API call") {
            return Err(Error::new("nothing was checked")
                .cause("the program ended before it made any CUDA call")
                .hint("if it crashed, `cudabox why` says where"));
        }
        if says("SUMMARY: 0 ") {
            return Ok(());
        }
        let errors = lines.into_iter().filter(|line| line.to_lowercase().contains("error"));
        Err(Error::new("compute-sanitizer did not finish").causes(errors.take(4)))
    }
}
