//! The main loop of init (the box's first process). It passes signals on, accepts clients and reaps
//! orphans until the command ends.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::detach::Attachment;
use super::listeners::Listeners;
use super::{CONNECTION_FAILED, Init, reap, tracing};
use crate::error::{Context, Result};
use crate::protocol::{Channel, Exit, FromInit, Job, ToInit, session_ended};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{Scope, SignalSet, status_after};

/// How long `cudabox stop` waits for attached debuggers to detach.
const DETACH_GRACE: Duration = Duration::from_secs(6);
/// How long `cudabox stop` gives the command to end after SIGTERM.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// How long a job with `ends_when_terminal_closes` may still run after its terminal has closed.
const HANG_UP_GRACE: Duration = Duration::from_secs(9);

/// How long a debugger may go on printing after the session that it was attached to has ended.
const SESSION_END_GRACE: Duration = Duration::from_secs(1);

/// What init has been asked to do to the command.
#[derive(Clone, Copy)]
enum Request {
    /// Pass on a signal that cudabox received.
    Forward(Signal, Scope),
    /// Pass on a signal that init received: SIGHUP from its pty, or SIGTERM from an engine.
    Terminate(Signal),
    /// The user's terminal has closed. The kernel also sends SIGHUP, unless init holds the pty's
    /// master, as it does for an attached debugger.
    HangUp,
    Stop,
    /// The job is a debugger that is not attached any more, and its target's session is ending.
    TargetSessionEnded,
    /// cudabox is gone.
    Disconnect,
}

/// The next timed step towards ending the command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    SendTerm,
    Kill,
    /// A debugger outside the box must not outlive the session, because it could start programs.
    EndDebugger,
}

impl Init {
    /// `ignored` is the set of signals that were ignored when the command started.
    pub(super) fn supervise(
        &mut self,
        command: Pid,
        job: &Job,
        ignored: SignalSet,
    ) -> Result<Exit> {
        let mut next_step: Option<(Instant, Step)> = None;
        let after = |delay, step| Some((Instant::now() + delay, step));
        loop {
            let step = next_step.map(|(_, step)| step);
            let timeout = next_step.map(|(time, _)| time.saturating_duration_since(Instant::now()));
            let (requests, have_detached) = self.wait_for_requests(command, job, step, timeout)?;
            let is_due = timeout == Some(Duration::ZERO);
            match step {
                Some(Step::Kill) if is_due => return Ok(status_after(Signal::KILL.as_raw()).into()),
                Some(Step::SendTerm) if is_due || have_detached || self.listeners.is_none() => {
                    terminate(command, Signal::TERM);
                    next_step = after(STOP_GRACE, Step::Kill);
                }
                Some(Step::EndDebugger) if is_due => {
                    self.attachment.iter_mut().for_each(|attachment| attachment.detach(command));
                    return Err(session_ended());
                }
                _ => {}
            }
            for request in requests {
                if let Some(attachment) = &mut self.attachment
                    && let Some(signal) = request.ends_attachment(ignored)
                {
                    attachment.detach(command);
                    return Ok(status_after(signal.as_raw()).into());
                }
                if request.is_hang_up(ignored) && job.ends_when_terminal_closes {
                    next_step = next_step.or(after(HANG_UP_GRACE, Step::Kill));
                }
                match request {
                    Request::Forward(signal, scope) => send(command, signal, scope),
                    Request::Terminate(signal) => terminate(command, signal),
                    Request::HangUp => {}
                    Request::TargetSessionEnded => {
                        next_step = after(SESSION_END_GRACE, Step::EndDebugger)
                    }
                    Request::Stop => {
                        self.listeners.iter_mut().for_each(Listeners::begin_ending);
                        next_step = next_step.or(after(DETACH_GRACE, Step::SendTerm));
                    }
                    Request::Disconnect => return Ok(status_after(Signal::KILL.as_raw()).into()),
                }
            }
            if let Some(exit) = self.reap(command) {
                return Ok(exit);
            }
        }
    }

    /// Waits for anything to happen, and serves clients. Also returns whether all attached
    /// debuggers have detached, if `step` is waiting for that.
    fn wait_for_requests(
        &mut self,
        command: Pid,
        job: &Job,
        step: Option<Step>,
        timeout: Option<Duration>,
    ) -> Result<(Vec<Request>, bool)> {
        let [client, stop, ps, to_trace, detached] =
            self.listeners.as_ref().map(Listeners::interests).unwrap_or_default();
        let detached = detached.filter(|_| step == Some(Step::SendTerm));
        let [output, session_end] =
            self.attachment.as_ref().map(Attachment::interests).unwrap_or_default();
        let (message, signals) = (readable(&self.channel), readable(&self.signals));
        let interests =
            [message, signals, client, stop, ps, to_trace, detached, output, session_end];
        let [message, _, client, stop, ps, to_trace, detached, _, session_end] =
            wait(interests, timeout).context("cannot wait for the command")?;

        let is_terminating = |signal: &Signal| [Signal::HUP, Signal::TERM].contains(signal);
        let signals = self.signals.take().into_iter().filter(is_terminating);
        let mut requests: Vec<_> = signals.map(Request::Terminate).collect();
        requests.extend(stop.then_some(Request::Stop));
        if message {
            requests.extend(self.receive_request()?);
        }
        if let Some(attachment) = &mut self.attachment {
            attachment.read_output();
            requests.extend(session_end.then(|| match attachment.allow_session_end() {
                true => Request::TargetSessionEnded,
                false => Request::Stop,
            }));
        }
        if let Some(listeners) = &self.listeners {
            let _ = ps.then(|| listeners.announcement.accept());
            let target = to_trace.then(|| listeners.tracing.receive()).flatten();
            // Init would lose the command's status if the command ended while it is traced.
            target.filter(|&it| it != command).and_then(tracing::allow);
            if let Some(Ok((stream, _))) = client.then(|| listeners.clients.accept()) {
                self.serve_client(Channel(stream), job);
            }
        }
        Ok((requests, detached))
    }

    fn receive_request(&self) -> Result<Option<Request>> {
        Ok(match self.channel.receive() {
            Ok((ToInit::Signal(number, scope), _)) => {
                Signal::from_named_raw(number).map(|signal| Request::Forward(signal, scope))
            }
            Ok((ToInit::HangUp, _)) => Some(Request::HangUp),
            Ok((ToInit::Terminate, _)) => Some(Request::Stop),
            Ok(_) => None,
            Err(error) if Channel::is_closed(&error) => Some(Request::Disconnect),
            Err(error) => return Err(error).context(CONNECTION_FAILED),
        })
    }

    /// Reaps dead children. Returns how the command ended, if it has.
    fn reap(&self, command: Pid) -> Option<Exit> {
        reap::changes_of(command).find_map(|status| {
            if status.stopped() {
                // A failure is ignored: if cudabox is gone, the next wait notices that.
                let _ = self.channel.send(&FromInit::Suspended, &[]);
            }
            match status.terminating_signal() {
                Some(signal) => Some(Exit {
                    died_of_sigint: signal == Signal::INT.as_raw(),
                    ..status_after(signal).into()
                }),
                None => status.exit_status().map(|status| (status as u8).into()),
            }
        })
    }
}

impl Request {
    /// Under `nohup`, SIGHUP does not count.
    fn is_hang_up(self, ignored: SignalSet) -> bool {
        matches!(self, Self::Forward(Signal::HUP, _) | Self::Terminate(Signal::HUP))
            && !ignored.contains(Signal::HUP)
    }

    /// If this request ends an attached debugger, returns the signal to report in its exit status.
    /// SIGINT does not end the debugger, which only interrupts its target and runs its next
    /// command.
    fn ends_attachment(self, ignored: SignalSet) -> Option<Signal> {
        match self {
            Self::Forward(signal, _) => {
                let is_handled = [Signal::INT, Signal::TSTP, Signal::CONT, Signal::WINCH];
                (!is_handled.contains(&signal) && !ignored.contains(signal)).then_some(signal)
            }
            Self::Terminate(signal) => Some(signal),
            Self::HangUp => Some(Signal::HUP),
            Self::TargetSessionEnded => None,
            Self::Stop | Self::Disconnect => Some(Signal::TERM),
        }
    }
}

/// The command leads its own process group. Sending fails only if the command has just died.
fn send(command: Pid, signal: Signal, scope: Scope) {
    let _ = match scope {
        Scope::Process => kill_process(command, signal),
        Scope::Group => kill_process_group(command, signal),
    };
}

/// A suspended process would not act on the signal, so SIGCONT follows it.
fn terminate(command: Pid, signal: Signal) {
    send(command, signal, Scope::Group);
    send(command, Signal::CONT, Scope::Group);
}
