//! The init of a devcontainer: the process that runs as its PID 1.
//!
//! No cudabox process runs outside a devcontainer. So this init takes the lease itself, through the
//! host's control node (the driver's device file, whose locks record the leases). It holds the
//! lease for as long as the container runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitOptions, getpid};
use serde::{Deserialize, Serialize};

use super::python_guard::PythonGuard;
use crate::error::{Context, Error, Result};
use crate::lease::{Lease, LeaseRequest, SessionInfo};
use crate::probe::process;
use crate::protocol::{Setup, inside};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::Signals;
use crate::toolchain::InUse;

/// The hidden verb that runs [`main`]. Existing containers call it by this name.
pub const VERB: &str = "box-lodger";
/// The hidden verb that runs [`check`](super::image_access::check). `devcontainer.json` names it.
pub const CHECK_VERB: &str = "box-check-access";

/// What the host has decided for one start of the container. It is stored as JSON, so its keys must
/// stay as they are. It does not contain the value of any environment variable.
#[derive(Serialize, Deserialize)]
pub struct StartPermit {
    pub name: String,
    pub gpus: Vec<LeaseRequest>,
    /// The most GPUs that the machine's policy lets one user hold.
    #[serde(rename = "most_gpus")]
    pub max_gpus: Option<usize>,
    pub toolchain: PathBuf,
    #[serde(rename = "job")]
    pub setup: Setup,
    /// The ID of the container that was running when this was written. That container may not
    /// restart with this permit; only the container that replaces it may use the permit.
    pub predecessor: Option<String>,
}

impl StartPermit {
    /// The permit's file name in the control directory. Init deletes the file when it starts.
    pub const FILE_NAME: &str = "permit";
    /// Where the host's control node is mounted. The node that the engine creates in the container
    /// is a separate file, so it has none of the host's locks.
    pub const HOST_CONTROL_NODE: &str = "/dev/cudabox/leases";
    /// Long enough to pull an image between the choice of the GPUs and the container's start.
    const VALID_FOR: Duration = Duration::from_secs(30 * 60);

    /// `None` if the permit has been used, or is so old that the GPU's state may have changed.
    pub fn read(path: &Path) -> Option<Self> {
        let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        serde_json::from_slice(&fs::read(path).ok().filter(|_| age < Self::VALID_FOR)?).ok()
    }
}

const REOPEN: &str = "reopen the folder in the editor, or run `devcontainer up`";

pub fn main() -> Result<()> {
    let signals = Signals::catch([Signal::TERM, Signal::INT, Signal::HUP, Signal::CHILD]);
    let mut signals = signals.context("cannot catch signals")?;
    let path = inside::path(inside::CONTROL).join(StartPermit::FILE_NAME);
    let permit = StartPermit::read(&path)
        .filter(|permit| !permit.predecessor.as_deref().is_some_and(is_this_container));
    let permit = permit.ok_or_else(|| {
        Error::new("this start has not been prepared by cudabox")
            .cause("only the host can tell whether the container's GPU now drives a display")
            .hint(REOPEN)
    })?;
    let info = SessionInfo::new(permit.name.parse().ok(), "devcontainer".as_ref());
    let node = Path::new(StartPermit::HOST_CONTROL_NODE);
    let take_lease = || Lease::take_at(node, &permit.gpus, info.id, permit.max_gpus);
    let lease = (!permit.gpus.is_empty()).then(take_lease).transpose()?;
    fs::remove_file(&path).context("cannot delete the start permit")?;
    // The container needs a lease, but did not get it.
    if let Some(None) = lease {
        return Err(Error::new("another session has just taken this container's GPU").hint(REOPEN));
    }
    let (announcement, _toolchain) = (info.announce()?, InUse::of(&permit.toolchain));
    super::setup::create(&permit.setup)?;
    let mut guard = PythonGuard::install()?;
    let _range = super::pid_range::reserve();

    // Any caught signal other than SIGCHLD ends the container.
    while signals.take().iter().all(|&signal| signal == Signal::CHILD) {
        reap_children();
        while announcement.accept().is_ok() {}
        wait([readable(&signals), readable(&announcement)], guard.update())
            .context("cannot wait")?;
    }
    kill_all_processes();
    Ok(())
}

/// Docker mounts `/etc/hosts` from a directory that is named after the container's ID, so that ID
/// appears in the mount table.
fn is_this_container(id: &str) -> bool {
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    memchr::memmem::find(&mounts, id.as_bytes()).is_some()
}

/// Polls `/proc` until only init is left. Init cannot wait for the editor's processes, because the
/// engine starts them and they are not init's children.
fn kill_all_processes() {
    let deadline = Instant::now() + Duration::from_secs(3);
    while getpid().is_init() && process::all().count() > 1 && Instant::now() < deadline {
        // SAFETY: the call takes no pointers. From PID 1, it reaches only this container.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        reap_children();
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn reap_children() {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}
