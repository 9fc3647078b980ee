//! Runs a second command in, or beside, a session that is already running.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::exit::JobExit;
use super::job::{JobError, RunningJob};
use super::runtime_process::RuntimeProcess;
use super::signals::CaughtSignals;
use super::{Inherited, Store};
use crate::error::{Context, Error, Result};
use crate::lease::ListedSession;
use crate::plan::{SessionPaths, Streams};
use crate::probe::descendants::ProcessInfo;
use crate::protocol::{
    Channel, FromInit, Hello, Job, SessionDetails, ToInit, VERSION, session_ended,
};
use crate::runtime::Runtime;
use crate::text::duration;
use crate::ui::Ui;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit for a command whose output is captured, since the user cannot watch that command.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(30);
/// The name that the client socket had in cudabox 0.1. It identifies a session of that release.
const VERSION_1_SOCKET: &str = "door";

/// A debugger that attaches to one of a session's processes.
pub struct AttachCommand {
    pub argv: Vec<OsString>,
    /// These are added to the session's variables.
    pub variables: Vec<(OsString, OsString)>,
    /// It runs outside the session's box.
    pub is_from_outside: bool,
}

/// A connection to the init (the first process) of a running session.
pub struct SessionClient {
    channel: Channel,
    pub details: SessionDetails,
    /// Becomes readable when the session is about to end.
    session_end: Option<OwnedFd>,
}

impl SessionClient {
    pub fn connect(session: &ListedSession) -> Result<Self> {
        // Record the inherited state now, before anything else is opened.
        Inherited::get();
        let failure = Error::new(format!("cannot enter session {}", session.info.name));
        let Some(stream) = Store::connect(&session.info, SessionPaths::CLIENTS) else {
            return Err(if Store::has_file(&session.info, VERSION_1_SOCKET) {
                from_other_release(failure, session)
            } else if session.info.is_waiting {
                failure.cause("it is waiting for a GPU").hint("try again once it has started")
            } else {
                failure
                    .cause("it is still starting, or it is a devcontainer")
                    .hint("try again once it has started")
            });
        };
        match Self::greet(Channel(stream)) {
            Ok(Some(client)) => Ok(client),
            Ok(None) => Err(from_other_release(failure, session)),
            Err(error) => Err(failure
                .cause(Error::new("its init does not answer").caused_by(&error).summary())
                .hint("it may be ending, or its box may have reached its limit on processes")),
        }
    }

    /// Returns `None` if init speaks another version of the protocol.
    fn greet(channel: Channel) -> io::Result<Option<Self>> {
        channel.0.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        if channel.receive::<Hello>()?.0.version != VERSION {
            return Ok(None);
        }
        let (FromInit::Details(details), mut descriptors) = channel.receive()? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        channel.0.set_read_timeout(None)?;
        Ok(Some(Self { channel, details: *details, session_end: descriptors.pop() }))
    }

    /// Whether a job in the session may trace this process. If Yama forbids it, init changes that.
    pub fn allow_tracing(&self, target: &ProcessInfo) -> bool {
        let ask = || {
            self.channel.send(&ToInit::AllowTracing(target.pid), &[])?;
            self.channel.receive()
        };
        target.is_traceable
            || (!target.is_traced && matches!(ask(), Ok((FromInit::TracingAllowed(true), _))))
    }

    /// Runs a command in the box, with the session's directory and environment, and the caller's
    /// terminal and open files. Returns its exit status.
    pub fn exec(self, argv: Vec<OsString>, streams: Streams) -> Result<u8> {
        let job = self.job(argv, streams);
        Ok(self.run_inside(&job, streams)?.0.pass_to_caller())
    }

    /// Like [`Self::exec`], but returns the command's output.
    pub fn capture(self, argv: Vec<OsString>) -> Result<String> {
        let job = self.job(argv, Streams::captured());
        Ok(self.run_inside(&job, Streams::captured())?.1)
    }

    /// Like [`Self::exec`], for a debugger that attaches to `pid`. The debugger always detaches
    /// before it is ended. Also returns its output, if that is captured.
    pub fn attach(
        self,
        pid: u32,
        command: AttachCommand,
        streams: Streams,
    ) -> Result<(JobExit, String)> {
        let mut job = self.job(command.argv, streams);
        job.environment.extend(command.variables);
        if !command.is_from_outside {
            announce_attach(&self.channel, pid, self.session_end.as_ref())?;
            return self.run_inside(&job, streams);
        }
        job.environment.extend(job.attach.outside_variables.clone().unwrap_or_default());
        let Self { channel, session_end, .. } = self;
        drop(channel);
        attach_outside(pid, &job, session_end, streams)
    }

    fn run_inside(self, job: &Job, streams: Streams) -> Result<(JobExit, String)> {
        // Close this descriptor. Otherwise the session would treat this client as an attached
        // debugger, and wait for it before ending.
        drop(self.session_end);
        run(self.channel, job, streams)
    }

    fn job(&self, argv: Vec<OsString>, streams: Streams) -> Job {
        let ends_when_terminal_closes = streams.ends_when_terminal_closes;
        let mut job = Job { argv, ends_when_terminal_closes, ..self.details.job.clone() };
        job.environment.extend(std::env::var_os("TERM").map(|term| ("TERM".into(), term)));
        job
    }
}

/// Runs a debugger outside any box, under an init of its own.
pub fn attach_outside(
    pid: u32,
    job: &Job,
    session_end: Option<OwnedFd>,
    streams: Streams,
) -> Result<(JobExit, String)> {
    let start = || -> io::Result<_> {
        let (ours, inits) = UnixStream::pair()?;
        let mut command = Runtime::unboxed_init();
        command.stdin(OwnedFd::from(inits)).stdout(std::process::Stdio::null());
        let init = RuntimeProcess::spawn(&Runtime::None, command, false)?;
        let channel = Channel(ours);
        channel.receive::<Hello>()?;
        Ok((init, channel))
    };
    let (mut init, channel) = start().context("cannot start the debugger's supervisor")?;
    announce_attach(&channel, pid, session_end.as_ref())?;
    // The session waits for each holder of `session_end` before it ends, so close this copy.
    drop(session_end);
    let (exit, output) = run(channel, job, streams)?;
    if !exit.is_teardown_pending() {
        init.wait(&mut CaughtSignals::new(Streams::captured())?, ANSWER_TIMEOUT, Ui::Quiet);
    }
    Ok((exit, output))
}

fn announce_attach(init: &Channel, pid: u32, session_end: Option<&OwnedFd>) -> Result<()> {
    init.send(&ToInit::WillAttachTo(pid), session_end.map(AsFd::as_fd).as_slice())
        .map_err(|error| JobError::from(error).into_error(session_ended))
}

/// Returns how the command ended, and its output if that is captured.
fn run(channel: Channel, job: &Job, streams: Streams) -> Result<(JobExit, String)> {
    let mut signals = CaughtSignals::new(streams)?;
    signals.detect_scopes();
    let timeout = streams.is_captured.then_some(CAPTURE_TIMEOUT);
    let ended = RunningJob::start(channel, job, streams)
        .and_then(|mut job| job.wait(&mut signals, timeout).map(|_| job.finish()));
    let (exit, output) = ended.map_err(|error| error.into_error(session_ended))?;
    let timed_out =
        || Error::new(format!("there was no answer after {}", duration(CAPTURE_TIMEOUT)));
    Ok((exit.ok_or_else(timed_out)?, output))
}

fn from_other_release(failure: Error, session: &ListedSession) -> Error {
    // This link works even if that cudabox's file has been replaced.
    let hint = session
        .pid
        .map(|pid| format!("that release still works: type /proc/{pid}/exe in place of cudabox"));
    failure
        .cause("another release of cudabox started it")
        .hints(hint)
        .hint(format!("`cudabox stop {}` works with any release", session.info.name))
}
