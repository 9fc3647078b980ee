//! Reduces compute-sanitizer's records, of which there is one for each thread, to one finding for
//! each bug.

mod record;
mod xml;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::io::BufRead;

use self::record::{Record, is_kernel_failure};
use super::frame::Place;
use super::{Finding, Frame, Kind, Report};
use crate::error::{Error, Result};
use crate::text::counted;

/// Records with the same key are one bug.
type Key = (Kind, Option<String>, Option<Place>, Option<Place>);

/// The findings of one or more of the sanitizer's files.
#[derive(Default)]
pub struct Summary {
    findings: Vec<Finding>,
    positions: HashMap<Key, usize>,
    warnings: BTreeSet<String>,
    library_calls: usize,
    /// The errors of the failed calls so far.
    codes: BTreeSet<Option<u32>>,
}

impl Summary {
    /// Returns how many records the file has. The records before an error are still added.
    pub fn add_file(&mut self, source: impl BufRead, rank: Option<u32>) -> Result<usize> {
        let (mut count, mut failure) = (0, None);
        xml::for_each_record(source, |element| {
            count += 1;
            match record::read(element) {
                Record::Bug(finding) => self.add(finding, rank),
                Record::FailedCall { finding, code, is_users, repeats_last_error } => {
                    let is_repeated = !self.codes.insert(code) && repeats_last_error;
                    let has_failed_kernel = || self.findings.iter().any(|it| it.block.is_some());
                    match is_kernel_failure(code) {
                        // Only the first sign of a kernel's failure says anything.
                        true if has_failed_kernel() || self.has_message(&finding) => {}
                        // Libraries make calls that are expected to fail, to test what the GPU has.
                        false if !is_users => self.library_calls += 1,
                        false if is_repeated => {}
                        _ => self.add(finding, rank),
                    }
                }
                Record::Message { text, is_error: true } => drop(failure.get_or_insert(text)),
                Record::Message { text, is_error: false } => drop(self.warnings.insert(text)),
            }
        })
        .map_err(|error| {
            Error::new("cannot read compute-sanitizer's results").cause(error.summary())
        })?;
        failure.map_or(Ok(count), |text| Err(Error::new("compute-sanitizer failed").cause(text)))
    }

    pub fn is_empty(&self) -> bool {
        self.findings.is_empty()
    }

    pub fn into_report(self) -> Report {
        let mut notes: Vec<_> =
            self.warnings.iter().map(|it| format!("compute-sanitizer warns: {it}")).collect();
        if self.library_calls > 0 {
            let calls = counted(self.library_calls, "CUDA call");
            notes.push(format!(
                "{calls} failed inside libraries, which often expect that; --raw shows them"
            ));
        }
        Report { findings: self.findings, notes }
    }

    /// Whether a call has already failed with the same error. The message ends with the call's name.
    fn has_message(&self, finding: &Finding) -> bool {
        let error = |it: &Finding| it.message.split(" on CUDA API").next().map(String::from);
        self.findings.iter().any(|other| error(other) == error(finding))
    }

    fn add(&mut self, mut finding: Finding, rank: Option<u32>) {
        finding.ranks.extend(rank);
        // A line of the user's kernel is one bug wherever it is launched from. A library's kernel
        // fails because of what it was given, so each launching line is a bug of its own.
        let main = Frame::main(&finding.device_frames);
        let is_in_users_kernel = main.is_some_and(|it| it.is_users() && it.line.is_some());
        let launch = Frame::place(&finding.host_frames).filter(|_| !is_in_users_kernel);
        let message = matches!(finding.kind, Kind::Api | Kind::Fault | Kind::Other)
            .then(|| finding.message.clone());
        match self.positions.entry((
            finding.kind,
            message,
            Frame::place(&finding.device_frames),
            launch,
        )) {
            Entry::Occupied(position) => self.findings[*position.get()].absorb(finding),
            Entry::Vacant(position) => {
                position.insert(self.findings.len());
                self.findings.push(finding);
            }
        }
    }
}
