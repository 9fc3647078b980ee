//! Finds the driver's messages in what the job writes to standard error.
//!
//! The monitor only looks at the text. So it sees which process wrote each message, even if pytest
//! or a launcher has redirected the stream, and the program keeps its own terminal.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;

use rustix::process::Pid;

use super::tracer::Tracer;
use crate::findings::Assertion;
use crate::probe::descendants::ProcessInfo;
use crate::probe::process;
use crate::sys::ptrace::Registers;

/// The driver's messages are far shorter.
const MAX_LINE: usize = 1 << 16;
/// The end of the driver's message that it will write no dump.
const DUMPS_OFF: &str = "Disabling coredump";

/// The unfinished line of each thread.
#[derive(Default)]
pub struct Lines(HashMap<Pid, Vec<u8>>);

impl Lines {
    pub fn forget(&mut self, thread: Pid) {
        self.0.remove(&thread);
    }

    /// Returns the lines that `bytes` completes.
    fn add(&mut self, thread: Pid, bytes: &[u8]) -> String {
        let text = self.0.entry(thread).or_default();
        text.extend(bytes);
        let end = memchr::memrchr2(b'\n', b'\r', text).map_or(0, |position| position + 1);
        let rest = text.split_off(end);
        let complete =
            std::mem::replace(text, if rest.len() < MAX_LINE { rest } else { Vec::new() });
        String::from_utf8_lossy(&complete).into_owned()
    }
}

impl Tracer<'_> {
    pub(super) fn before_write(&mut self, thread: Pid) {
        let text = self.lines.add(thread, &written_bytes(thread).unwrap_or_default());
        for line in text.split(['\n', '\r']) {
            let assertion = Assertion::parse(line);
            if assertion.is_none() && !line.contains(DUMPS_OFF) {
                continue;
            }
            // A launcher such as mpirun repeats the output of its ranks.
            let Some(pid) = process::of_thread(thread) else { return };
            let Some(info) = ProcessInfo::of(pid).filter(|info| info.uses_gpu) else { return };
            let Some(assertion) = assertion else {
                self.record(&info).dumps_off = Some(line.trim().into());
                self.save();
                continue;
            };
            let record = self.failed(&info);
            let known = record.assertions.len();
            assertion.add_to(&mut record.assertions);
            if known == 0 {
                self.failed(&info).threads = self.read_stacks(pid, Some((thread, None)));
                self.save();
            }
            self.has_unsaved_assertions = true;
        }
    }
}

fn written_bytes(thread: Pid) -> Option<Vec<u8>> {
    let (address, size) = Registers::of(thread)?.written_buffer();
    let mut bytes = vec![0; MAX_LINE.min(size as usize)];
    process::memory(thread)?.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}
