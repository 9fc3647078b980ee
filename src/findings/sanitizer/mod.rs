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

const UNKNOWN_KERNEL: &str = "a kernel failed before that call, and compute-sanitizer has no record \
                              of which: run this again, or use `cudabox why`";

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
                    match is_kernel_failure(code) {
                        // Only the first sign of a kernel's failure says anything.
                        true if self.has_failed_kernel() || self.has_message(&finding) => {}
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
        if self.codes.iter().any(|&code| is_kernel_failure(code)) && !self.has_failed_kernel() {
            notes.push(UNKNOWN_KERNEL.into());
        }
        Report { findings: self.findings, notes }
    }

    fn has_failed_kernel(&self) -> bool {
        self.findings.iter().any(|it| it.kernel.is_some() || it.block.is_some())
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

#[cfg(test)]
mod tests {
    use super::*;

    fn file(records: &[String]) -> String {
        format!("<ComputeSanitizerOutput>{}</ComputeSanitizerOutput>", records.concat())
    }

    fn record(kind: &str, what: &str, device: &str, host: &str) -> String {
        let stack = format!("<hostStack><frame>{host}</frame></hostStack>");
        format!("<record><kind>{kind}</kind><what>{what}</what>{device}{stack}</record>")
    }

    fn write(file: &str, launching_line: u32) -> String {
        let place = format!("<where><func>fill</func><path>{file}</path><line>4</line></where>");
        let host = format!("<func>main</func><path>/a.py</path><line>{launching_line}</line>");
        record("Precise", "<text>Invalid write</text>", &place, &host)
    }

    fn failed_call(code: u32, module: &str) -> String {
        let what = format!("<text>error {code}</text><result>{code}</result>");
        record("Api", &what, "", &format!("<func>step</func><module>{module}</module>"))
    }

    fn counts(records: &[String]) -> Vec<(Kind, u64)> {
        let mut summary = Summary::default();
        summary.add_file(file(records).as_bytes(), None).unwrap();
        summary.findings.iter().map(|it| (it.kind, it.count)).collect()
    }

    #[test]
    fn a_users_kernel_is_one_bug_and_a_librarys_is_one_for_each_launching_line() {
        let twice = |file| counts(&[write(file, 1), write(file, 2), write(file, 1)]);
        assert_eq!(twice("/k.cu"), [(Kind::Memory, 3)]);
        assert_eq!(twice("/site-packages/k.py"), [(Kind::Memory, 2), (Kind::Memory, 1)]);
    }

    #[test]
    fn a_kernel_failure_that_has_no_record_is_pointed_out() {
        for (records, is_unknown) in [(vec![], true), (vec![write("/k.cu", 1)], false)] {
            let mut summary = Summary::default();
            let records = [records, vec![failed_call(719, "/app")]].concat();
            summary.add_file(file(&records).as_bytes(), None).unwrap();
            assert_eq!(summary.into_report().notes == [UNKNOWN_KERNEL], is_unknown);
        }
    }

    #[test]
    fn a_failed_call_is_a_finding_only_if_it_is_the_users_own_bug() {
        assert_eq!(counts(&[failed_call(1, "/app")]), [(Kind::Api, 1)]);
        assert_eq!(counts(&[failed_call(1, "/lib/libcublas.so")]), []);
        assert_eq!(counts(&[failed_call(700, "/lib/libcublas.so")]), [(Kind::Api, 1)]);
        assert_eq!(counts(&[write("/k.cu", 1), failed_call(700, "/app")]), [(Kind::Memory, 1)]);
    }

    #[test]
    fn a_record_of_an_unknown_kind_is_still_a_finding() {
        assert_eq!(counts(&[record("Future", "", "", "")]), [(Kind::Other, 1)]);
    }

    #[test]
    fn mutations_are_accepted_only_if_the_file_is_complete() {
        crate::fuzz::text(&[&file(&[write("/k.cu", 1)])], |xml| {
            let mut summary = Summary::default();
            if let Ok(count) = summary.add_file(xml.as_bytes(), None) {
                assert!(xml.contains("</ComputeSanitizerOutput"));
                assert_eq!(summary.is_empty(), count == 0);
            }
        });
    }
}
