//! Reads the files that a failed job has left: its dumps, and the monitor's log.

use std::fs;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::findings::dump::{self, KernelState};
use crate::findings::{DumpFile, Log};
use crate::monitor;
use crate::probe::dump::open;
use crate::sys::fs::file_name;

pub fn read_dump(path: &Path) -> DumpFile {
    let name = file_name(path);
    let pid = name.split(['-', '.']).nth(1).filter(|pid| monitor::dump_name(pid) == name);
    DumpFile {
        path: path.into(),
        pid: pid.and_then(|pid| pid.parse().ok()),
        created: path.metadata().and_then(|it| it.created().or_else(|_| it.modified())).ok(),
        kernels: read_kernels(path),
    }
}

/// The log is empty if the monitor had nothing to record, or if there was no monitor.
pub fn read_log(directory: &Path) -> Result<Log> {
    let path = directory.join(monitor::LOG);
    let Ok(json) = fs::read(&path) else { return Ok(Log::default()) };
    let log = serde_json::from_slice(&json).context(format!("cannot read {}", path.display()));
    log.map_err(|error| error.hint("copy it again, or remove it to read only the dump"))
}

fn read_kernels(path: &Path) -> Result<Vec<KernelState>> {
    let (bytes, failure) = (open(path)?, format!("cannot read {}", path.display()));
    dump::read(&bytes).map_err(|error| Error::new(failure).cause(error.message).hints(error.hints))
}
