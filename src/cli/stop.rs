//! `cudabox stop`: ends a session.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::cli;
use crate::error::{Error, Result};
use crate::lease;
use crate::session::{Visit, find_own_exactly};
use crate::ui::Ui;

const PATIENCE: Duration = Duration::from_secs(30);

pub fn main(arguments: &cli::Stop) -> Result<()> {
    let session = find_own_exactly(&arguments.session)?;
    let (id, name) = (session.info.id, &session.info.name);
    match (Visit::begin(&session), session.pid) {
        (Ok(visit), _) => visit.stop(),
        // It has no box yet, so its cudabox is all there is to end.
        (Err(_), Some(pid)) => drop([Signal::TERM, Signal::CONT].map(|it| kill_process(pid, it))),
        (Err(error), None) => return Err(error),
    }
    let deadline = Instant::now() + PATIENCE;
    while lease::list_sessions().iter().any(|other| other.info.id == id)
        || !lease::read_table().held_by_session(id).is_empty()
    {
        if Instant::now() > deadline {
            return Err(Error::new(format!("{name} has not ended after {} s", PATIENCE.as_secs()))
                .hint("a process may be stuck in the driver: see `dmesg | grep NVRM`"));
        }
        sleep(Duration::from_millis(10));
    }
    Ui::Normal.note(format!("stopped {name}"));
    Ok(())
}
