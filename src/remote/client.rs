//! The local end of a remote session: connects the user's streams to it, and forwards signals.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

use rustix::process::Signal;

use super::connection::{Connection, SSH_FAILED, Tty};
use super::mi;
use super::protocol::{ForwardedSignal, Request, SessionState, read_message, write_message};
use crate::error::{Context, Error, Result};
use crate::sys::poll::{readable, wait};
use crate::sys::signal_scope::ScopeDetector;
use crate::sys::signals::{self, Signals};

/// How long to wait for the control channel to report the end, once the session's channel has
/// closed.
const END_REPORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    /// A remote terminal if the user is at a terminal, and otherwise three unchanged byte streams.
    Plain,
    /// GDB's machine interface (MI), read by an editor.
    Mi,
}

impl Connection {
    /// Runs the request on the remote machine, and returns its exit status.
    pub fn run(mut self, request: Request, streams: Streams) -> Result<u8> {
        let on_terminal =
            streams == Streams::Plain && io::stdin().is_terminal() && io::stdout().is_terminal();
        let tty = if on_terminal { Tty::Allocate } else { Tty::None };
        let mut command =
            self.remote_cudabox(tty, &format!("box-session {}", self.handshake.token));
        if !on_terminal {
            // This ssh only passes its streams to the master ssh, which owns the connection. So it
            // does not need the signals that are sent to cudabox's process group.
            command.process_group(0);
        }
        if streams == Streams::Mi {
            command.stdout(Stdio::piped());
        }

        let mut scope_detector = ScopeDetector::start();
        // SIGTSTP suspends only the local processes. The remote command continues.
        let forwarded = signals::not_ignored().filter(|&signal| signal != Signal::TSTP);
        let mut signals =
            Signals::catch(forwarded.chain([Signal::CHILD])).context("cannot catch signals")?;
        let (outgoing, ended) = self.start_control_threads(request)?;
        let mut session = command.spawn().context("cannot run ssh")?;
        let mi_relay = session.stdout.take().map(|output| thread::spawn(|| mi::relay(output)));

        let status = loop {
            if let Some(status) = session.try_wait().context("cannot wait for ssh")? {
                break status.code().unwrap_or(SSH_FAILED);
            }
            wait([readable(&signals)], None).context("cannot wait for ssh")?;
            let mut caught = signals.take();
            caught.retain(|&signal| signal != Signal::CHILD);
            for (signal, scope) in scope_detector.classify(caught) {
                let _ = outgoing.send(ForwardedSignal { number: signal.as_raw(), scope });
            }
        };
        mi_relay.map(thread::JoinHandle::join);
        // 255 usually means that ssh failed, but the command can exit with 255 too. In that case
        // the control channel reports the end.
        if status == SSH_FAILED && ended.recv_timeout(END_REPORT_TIMEOUT).is_err() {
            let target = &self.target;
            return Err(Error::new(format!("the connection to {target} was lost"))
                .cause(format!("the session ends when {target} notices this; its files are kept"))
                .hint(format!("to see whether it is still running: cudabox ps --host {target}")));
        }
        Ok(status as u8)
    }

    /// Sends the request. Returns a sender for signals, and a receiver that gets one value when
    /// the session has ended. Threads do the I/O, because a slow network can block it.
    fn start_control_threads(
        &mut self,
        request: Request,
    ) -> Result<(mpsc::Sender<ForwardedSignal>, mpsc::Receiver<SessionState>)> {
        let pipes = self.master.stdin.take().zip(self.control_output.take());
        let (mut input, mut output) =
            pipes.ok_or_else(|| Error::new("ssh's control channel is closed"))?;
        let (outgoing, signals) = mpsc::channel();
        thread::spawn(move || {
            write_message(&mut input, &request)?;
            signals.iter().try_for_each(|signal| write_message(&mut input, &signal))
        });
        let (report_end, ended) = mpsc::channel();
        thread::spawn(move || {
            let mut states = iter::from_fn(|| read_message(&mut output));
            states.find(|state| *state == SessionState::Ended).map(|end| report_end.send(end))
        });
        Ok((outgoing, ended))
    }
}
