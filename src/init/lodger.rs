//! PID 1 of a devcontainer. No cudabox stands outside it, so it takes the lease itself, through
//! the host's own control node, and holds it for as long as the container runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use rustix::process::{Signal, WaitOptions, getpid};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::lease::{Lease, LeaseRequest, SessionInfo};
use crate::plan::inside;
use crate::probe::process;
use crate::protocol::Job;
use crate::sys::poll::{readable, wait};
use crate::sys::signals::Signals;
use crate::toolchain::InUse;

/// What the host has decided for one start of the container. It holds no variable's value.
#[derive(Serialize, Deserialize)]
pub struct StartPermit {
    pub name: String,
    pub gpus: Vec<LeaseRequest>,
    pub most_gpus: Option<usize>,
    pub toolchain: PathBuf,
    pub job: Job,
    /// The ID of a container that was running then. Only its successor may start on this.
    pub predecessor: Option<String>,
}

impl StartPermit {
    /// Its name in the control directory. One start uses it up.
    pub const PERMIT: &str = "permit";
    /// Long enough to pull an image in between.
    pub const VALID_FOR: Duration = Duration::from_secs(30 * 60);
    /// The host's control node. An engine gives the container a new one, with none of its locks.
    pub const LEASES: &str = "/dev/cudabox/leases";

    /// `None` if it has been used, or is too old for its verdict on the GPU to be trusted.
    pub fn read(permit: &Path) -> Option<Self> {
        let age = permit.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        serde_json::from_slice(&fs::read(permit).ok().filter(|_| age < Self::VALID_FOR)?).ok()
    }
}

const REOPEN: &str = "reopen the folder in the editor, or run `devcontainer up`";

pub fn lodge() -> Result<()> {
    let signals = Signals::catch([Signal::TERM, Signal::INT, Signal::HUP, Signal::CHILD]);
    let mut signals = signals.context("cannot catch signals")?;
    let permit = Path::new(inside::SOCKET).join(StartPermit::PERMIT);
    let lodging = StartPermit::read(&permit)
        .filter(|it| !it.predecessor.as_deref().is_some_and(is_this_container));
    let lodging = lodging.ok_or_else(|| {
        Error::new("this start has not been prepared by cudabox")
            .cause("only the host can tell whether the container's GPU now drives a display")
            .hint(REOPEN)
    })?;
    let info = SessionInfo::new(lodging.name.parse().ok(), "devcontainer".as_ref());
    let lease = match lodging.gpus.is_empty() {
        true => None,
        false => Some(Lease::take_at(
            StartPermit::LEASES.as_ref(),
            &lodging.gpus,
            info.id,
            lodging.most_gpus,
        )?),
    };
    fs::remove_file(&permit).context("cannot use up the permit")?;
    if let Some(None) = lease {
        return Err(Error::new("another session has just taken this container's GPU").hint(REOPEN));
    }
    let (worn, _in_use) = (info.announce()?, InUse::of(&lodging.toolchain));
    super::furnish::furnish(&lodging.job)?;
    let _range = super::stagger::stagger();

    while signals.take().iter().all(|&signal| signal == Signal::CHILD) {
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        while worn.accept().is_ok() {}
        wait([readable(&signals), readable(&worn)], None).context("cannot wait")?;
    }
    evict();
    Ok(())
}

/// Docker mounts `/etc/hosts` from a directory that is named after the container.
fn is_this_container(id: &str) -> bool {
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    memchr::memmem::find(&mounts, id.as_bytes()).is_some()
}

/// The engine starts the editor's processes, so they are no children of ours to wait for.
fn evict() {
    let deadline = Instant::now() + Duration::from_secs(3);
    while getpid().is_init() && process::all().count() > 1 && Instant::now() < deadline {
        let _ = kill(Pid::from_raw(-1), SIGKILL);
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        std::thread::sleep(Duration::from_millis(5));
    }
}
