//! Tries each runtime in turn, until one of them has started init (the box's first process).

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::directory::SessionDirectory;
use super::runtime_process::RuntimeProcess;
use super::signals::CaughtSignals;
use crate::error::{Context, Error};
use crate::lease::Lease;
use crate::plan::{Plan, SessionPaths};
use crate::protocol::{Channel, Hello, VERSION};
use crate::runtime::Runtime;
use crate::sys::poll::{readable, wait};
use crate::ui::{TICK, Ui};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a runtime gets to clean up after a start that failed or was interrupted.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(2);

pub enum StartError {
    Failed(Error),
    /// This signal arrived before the box had started.
    Interrupted(Signal),
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Starter<'a> {
    pub plan: &'a Plan,
    pub directory: &'a SessionDirectory,
    pub lease: Option<&'a Lease>,
    pub ui: Ui,
}

/// How init will reach cudabox.
enum Connection {
    /// From a container, init connects to a socket that is mounted in it.
    Listening(UnixListener),
    /// Otherwise init inherits the other end of this socket.
    Connected(Channel),
    /// The runtime has closed its end without starting init.
    Closed,
}

impl Starter<'_> {
    /// No runtime is tested beforehand: starting the box is the only test that is reliable and
    /// takes no extra time. If all fail, the error is that of the first.
    pub fn start_first(
        &self,
        runtimes: &[Runtime],
        signals: &mut CaughtSignals,
    ) -> Result<(RuntimeProcess, Channel), StartError> {
        let mut first_error = None;
        for runtime in runtimes {
            match self.start(runtime, signals) {
                Err(StartError::Failed(error)) => {
                    self.ui.detail(format!("{runtime}: {}", error.summary()));
                    first_error = first_error.or(Some(error));
                }
                other => return other,
            }
        }
        Err(first_error.unwrap_or_else(|| Error::new("there is no runtime to try")).into())
    }

    fn start(
        &self,
        runtime: &Runtime,
        signals: &mut CaughtSignals,
    ) -> Result<(RuntimeProcess, Channel), StartError> {
        let mut command = runtime.command(self.plan)?;
        self.ui.detail(format!("starting {runtime}"));
        let spawn = || -> io::Result<_> {
            let (connection, stdin) = self.connection_for(runtime)?;
            // The runtime holds the directory's lock as its standard output. While the lock is
            // held, no other launch treats this session as dead.
            command.stdin(stdin).stdout(self.directory.lock()?);
            command.current_dir(self.plan.paths.directory());
            Ok((RuntimeProcess::spawn(runtime, command, signals.is_active())?, connection))
        };
        let (mut process, connection) = spawn().context("it cannot be started")?;
        process.runs_image = self.plan.image.is_some();
        signals.detect_scopes();
        match self.wait_for_init(runtime, &mut process, connection, signals) {
            Ok(channel) => Ok((process, channel)),
            Err(error) => {
                // An init that starts later finds its socket closed, and exits.
                process.wait(signals, ABANDON_TIMEOUT, self.ui);
                process.abandon();
                Err(error)
            }
        }
    }

    /// Returns the connection on which to wait for init, and the runtime's standard input.
    fn connection_for(&self, runtime: &Runtime) -> io::Result<(Connection, Stdio)> {
        if !matches!(runtime, Runtime::Engine(_)) {
            let (ours, inits) = UnixStream::pair()?;
            return Ok((Connection::Connected(Channel(ours)), OwnedFd::from(inits).into()));
        }
        // The keeper (the process that drives the engine) gets the lease as its standard input. If
        // cudabox and init are both killed, the keeper then holds the lease until the box is gone.
        let lease = self.lease.map(|lease| lease.as_fd().try_clone_to_owned()).transpose()?;
        let listener = self.directory.listen(SessionPaths::CONTROL)?;
        Ok((Connection::Listening(listener), lease.map_or_else(Stdio::null, Stdio::from)))
    }

    fn wait_for_init(
        &self,
        runtime: &Runtime,
        process: &mut RuntimeProcess,
        mut connection: Connection,
        signals: &mut CaughtSignals,
    ) -> Result<Channel, StartError> {
        let (began, mut spinner) = (Instant::now(), None);
        loop {
            let socket = match &connection {
                Connection::Listening(listener) => readable(listener),
                Connection::Connected(channel) => readable(channel),
                Connection::Closed => None,
            };
            let ready = wait([socket, process.interest(), readable(signals)], Some(TICK));
            let [has_connected, has_log, has_signal] = ready.context("cannot wait for it")?;
            if let Some(signal) = has_signal.then(|| signals.take_termination()).flatten() {
                return Err(StartError::Interrupted(signal));
            }
            connection = match connection {
                Connection::Listening(listener) if has_connected => {
                    let (stream, _) = listener.accept().context("cannot accept its connection")?;
                    Connection::Connected(Channel(stream))
                }
                Connection::Connected(channel) if has_connected => match channel.receive() {
                    Ok((Hello { version: VERSION }, _)) => return Ok(channel),
                    Ok(_) => return Err(replaced_executable().into()),
                    Err(_) => Connection::Closed,
                },
                unchanged => unchanged,
            };
            if has_log {
                process.read_log();
            }
            if process.has_exited() {
                return Err(runtime.explain_failure(&process.log()).into());
            }
            if began.elapsed() > START_TIMEOUT {
                let message =
                    format!("it had not started a box after {} s", START_TIMEOUT.as_secs());
                let hint = "look for a network mount that hangs, or restart the engine";
                return Err(Error::new(message).hint(hint).into());
            }
            if began.elapsed() > TICK {
                let message = format!("starting the box with {runtime}");
                spinner.get_or_insert_with(|| self.ui.spinner(&message)).tick();
            }
        }
    }
}

fn replaced_executable() -> Error {
    Error::new("cudabox was replaced by another release during this launch").hint("try again")
}
