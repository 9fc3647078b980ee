//! Runs a `Plan` (the description of a box and its command). From outside the box, this starts the
//! runtime, relays the terminal and signals, and cleans up afterwards.

mod client;
mod directory;
mod exit;
mod inherited;
mod input;
mod job;
mod kept;
mod lookup;
mod runtime_process;
mod signals;
mod start;
mod stop;
mod store;
mod terminal;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Pid;

pub use self::client::{AttachCommand, SessionClient, attach_outside};
use self::directory::SessionDirectory;
pub use self::directory::create_host_files;
pub use self::exit::JobExit;
pub use self::inherited::Inherited;
use self::job::{JobError, RunningJob};
pub use self::lookup::{Found, find_own, find_own_exactly, find_session_or_process};
use self::runtime_process::RuntimeProcess;
use self::signals::CaughtSignals;
use self::start::{StartError, Starter};
pub use self::stop::stop;
pub use self::store::Store;
pub use self::terminal::{Relay, streams_to_relay};
use crate::error::{Error, Result};
use crate::lease::{self, Lease};
use crate::plan::{Plan, SessionPaths};
use crate::probe::{process, user};
use crate::protocol::{Channel, ToInit};
use crate::runtime::Runtime;
use crate::sys::signals::die_of;
use crate::sys::socket::peer_credentials;
use crate::text::listed;
use crate::toolchain::InUse;
use crate::ui::Ui;

/// What a launch has reserved for a session.
pub struct Reservations {
    /// The socket that shows the session in `ps`.
    pub announcement: UnixListener,
    pub lease: Option<Lease>,
    /// These prevent `clean` from removing the session's toolchains.
    pub toolchains: Vec<InUse>,
}

/// A command that is running in a box.
///
/// Unless its streams are captured, a session handles all of this process's signals. So there can
/// be only one such session at a time.
pub struct Session {
    job: Result<RunningJob, JobError>,
    runtime: RuntimeProcess,
    directory: SessionDirectory,
    has_gpu: bool,
    signals: CaughtSignals,
    /// If init (the box's first process) is killed, this copy of the lease holds the GPUs until the
    /// box's last process is dead.
    _lease: Option<Lease>,
    _toolchains: Vec<InUse>,
    ui: Ui,
}

pub enum Started {
    Session(Box<Session>),
    /// No runtime could make the box. The reservations can be used for another plan.
    NoRuntime(Error, Reservations),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The command has ended, or could not be started.
    Ended,
    TimedOut,
}

/// The result of a session.
pub struct Outcome {
    pub exit: JobExit,
    /// The session's own directory of artifacts, if the command wrote any.
    pub artifacts: Option<PathBuf>,
    /// What the command wrote to both streams, if they were captured.
    pub output: String,
    pub had_gpu: bool,
}

impl Session {
    /// Starts the box on the first of `runtimes` that works, and starts the command in it.
    pub fn start(
        plan: &Plan,
        runtimes: &[Runtime],
        reservations: Reservations,
        ui: Ui,
    ) -> Result<Started> {
        let store = Store::open(&plan.paths.root)?;
        store.clean_up_dead_sessions(ui);
        // From here on there are files to clean up, so a signal must not simply end cudabox.
        let mut signals = CaughtSignals::new(plan.streams)?;
        let directory = SessionDirectory::create(&store, plan)?;
        let starter =
            Starter { plan, directory: &directory, lease: reservations.lease.as_ref(), ui };
        let (runtime, channel) = match starter.start_first(runtimes, &mut signals) {
            Ok(started) => started,
            Err(error) => {
                directory.close_if_unused(ui);
                return match error {
                    StartError::Failed(error) => Ok(Started::NoRuntime(error, reservations)),
                    StartError::Interrupted(signal) => die_of(signal),
                };
            }
        };
        let Reservations { announcement, lease, toolchains } = reservations;
        print_launch_line(plan, &runtime, &channel, ui);
        let job = hand_over(&channel, plan, &directory, announcement, lease.as_ref())
            .map_err(JobError::from)
            .and_then(|()| RunningJob::start(channel, &plan.job, plan.streams));
        let has_gpu = plan.has_gpu;
        let session = Self {
            job,
            runtime,
            directory,
            has_gpu,
            signals,
            _lease: lease,
            _toolchains: toolchains,
            ui,
        };
        Ok(Started::Session(session.into()))
    }

    /// Relays keys, output and signals until the command ends or the time is up.
    pub fn next_event(&mut self, timeout: Option<Duration>) -> Event {
        match self.job.as_mut().map(|job| job.wait(&mut self.signals, timeout)) {
            Ok(Ok(None)) => return Event::TimedOut,
            Ok(Err(error)) => self.job = Err(error),
            Ok(Ok(Some(_))) | Err(_) => {}
        }
        Event::Ended
    }

    /// Kills whatever is still running, removes the box, and keeps the program's files.
    pub fn finish(self) -> Result<Outcome> {
        let Self { job, mut runtime, directory, mut signals, _lease: lease, ui, has_gpu, .. } =
            self;
        let ended = job.map(RunningJob::finish);
        let exit = ended.as_ref().ok().and_then(|(exit, _)| *exit);
        let artifacts = if exit.is_some() && !runtime.is_container() {
            // Init has killed everything, so the files can be moved while the runtime exits.
            let artifacts = directory.close(ui);
            if exit.is_some_and(|exit| !exit.is_teardown_pending()) {
                runtime.wait_for_removal(&mut signals, ui);
            }
            artifacts
        } else {
            if matches!(ended, Err(JobError::InitGone)) {
                runtime.kill_orphans();
            }
            let has_exited = runtime.wait_for_removal(&mut signals, ui);
            drop(lease);
            if has_exited { directory.close(ui) } else { directory.keep_files_only(ui) }
        };
        drop(signals);
        let (_, output) = ended.map_err(|error| {
            error.into_error(|| {
                Error::new("the box ended before its command did")
                    .hint("its init was killed: by hand, by the engine, or for lack of memory")
            })
        })?;
        Ok(Outcome {
            exit: exit.unwrap_or_else(JobExit::killed),
            artifacts,
            output,
            had_gpu: has_gpu,
        })
    }
}

/// Gives init the session's sockets and a copy of the lease. cudabox keeps no copy of these
/// sockets. So even while cudabox is suspended, `cudabox stop` can end the session, and the session
/// then disappears from `ps`.
fn hand_over(
    channel: &Channel,
    plan: &Plan,
    directory: &SessionDirectory,
    announcement: UnixListener,
    lease: Option<&Lease>,
) -> io::Result<()> {
    let (clients, stop) =
        (directory.listen(SessionPaths::CLIENTS)?, directory.listen(SessionPaths::STOP)?);
    let end_notice = lease.map(|_| lease::end_notice(plan.id)).transpose()?;
    let mut descriptors = vec![clients.as_fd(), stop.as_fd(), announcement.as_fd()];
    descriptors
        .extend(lease.map(AsFd::as_fd).into_iter().chain(end_notice.as_ref().map(AsFd::as_fd)));
    channel.send(&ToInit::Hold, &descriptors)
}

fn print_launch_line(plan: &Plan, runtime: &RuntimeProcess, channel: &Channel, ui: Ui) {
    let engine = runtime.is_container().then(|| format!(", on {}", runtime.name));
    ui.note(plan.launch_line() + &engine.unwrap_or_default());
    plan.notes.iter().for_each(|note| ui.note(note));

    let init = peer_credentials(channel).ok().filter(|_| runtime.is_container());
    if let Some(kept) = init.and_then(|init| process::groups(Pid::from_raw(init.pid)?)) {
        let mut lost = user::extra_groups();
        lost.retain(|group| !kept.contains(group));
        if !lost.is_empty() {
            ui.notice(format!(
                "the box has lost your groups {}: Podman keeps them only with crun, and in an \
                 image only from 4.5",
                listed(lost.into_iter().map(user::group_name))
            ));
        }
    }
}
