//! Tries each runtime until one has init running, and waits for that runtime to finish.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::inherited::close_on_exec;
use super::store::Scratch;
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};
use crate::lease::Lease;
use crate::plan::{Plan, SessionPaths};
use crate::protocol::Channel;
use crate::runtime::Runtime;
use crate::sys::poll::{readable, wait};
use crate::sys::signals::Signals;
use crate::ui::{TICK, Ui};

const START_PATIENCE: Duration = Duration::from_secs(60);
const FINISH_PATIENCE: Duration = Duration::from_secs(10);
const INTERRUPTIONS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

pub enum Outcome<'a> {
    Started(Running<'a>),
    Interrupted(Signal),
}

pub struct Running<'a> {
    pub runtime: &'a Runtime,
    pub channel: Channel,
    process: Child,
}

/// What is ready for a box to start on.
pub struct Stage<'a> {
    pub plan: &'a Plan,
    pub scratch: &'a Scratch,
    pub lease: Option<&'a Lease>,
    pub ui: Ui,
}

impl Stage<'_> {
    /// Starting a box is the only test of a runtime that is both sure and free.
    pub fn first_that_works<'a>(
        &self,
        runtimes: &'a [Runtime],
        signals: &mut Signals,
    ) -> Result<Outcome<'a>> {
        let mut refusal = Error::new("no runtime can make a box");
        for runtime in runtimes {
            let error = match self.attempt(runtime, signals) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            let cause = format!("{runtime}: {}", error.summary());
            if self.plan.runtime != RuntimeChoice::Auto {
                return Err(Error::new("cannot make a box").cause(cause).hints(error.hints));
            }
            self.ui.detail(cause);
            refusal = refusal.failed_with(runtime, &error);
        }
        Err(refusal
            .hint("or add --runtime none: a private TMPDIR and no display, but no device hidden"))
    }

    fn attempt<'a>(&self, runtime: &'a Runtime, signals: &mut Signals) -> Result<Outcome<'a>> {
        let Self { plan, scratch, lease, ui } = *self;
        let mut command = runtime.command(plan)?;
        ui.detail(format!("starting {:?}", command.get_program()));
        let log = plan.site.directory().join("runtime.log");
        let mut spawn = || -> io::Result<(UnixListener, Child)> {
            let listener = scratch.listen(SessionPaths::SOCKET)?;
            // While the runtime holds the directory's lock, no later launch sweeps it away.
            command.stdin(scratch.lock()?).stderr(File::create(&log)?);
            // It holds the lease too: a killed init lets go before the rest of its box is dead.
            let lease = lease.map(|lease| lease.as_fd().try_clone_to_owned()).transpose()?;
            command.stdout(lease.map_or_else(Stdio::null, Stdio::from));
            command.current_dir(plan.site.directory());
            // SAFETY: setsid is async-signal-safe. It keeps the terminal's signals from the runtime.
            unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
            // NVML may have left a GPU open.
            close_on_exec();
            Ok((listener, command.spawn()?))
        };
        let (listener, mut process) = spawn().context("it cannot be started")?;
        drop(command);

        let began = Instant::now();
        let spinner = ui.spinner(&format!("starting the box with {runtime}"));
        let outcome = loop {
            let interests = [readable(&listener), readable(signals)];
            let [connected, _] = wait(interests, Some(TICK)).context("cannot wait for it")?;
            if let Some(signal) = interruption(signals) {
                break Ok(Outcome::Interrupted(signal));
            }
            if connected {
                let channel = Channel(listener.accept().context("cannot greet the box")?.0);
                return Ok(Outcome::Started(Running { runtime, channel, process }));
            }
            if has_ended(&mut process) {
                break Err(
                    runtime.explain(&String::from_utf8_lossy(&fs::read(log).unwrap_or_default()))
                );
            }
            if began.elapsed() > START_PATIENCE {
                let waited = START_PATIENCE.as_secs();
                break Err(Error::new(format!("it had not started a box after {waited} s"))
                    .hint("look for a hung network mount, or restart the engine"));
            }
            if began.elapsed() > TICK {
                spinner.tick();
            }
        };
        // An init that starts late finds nobody there, and exits.
        drop((listener, spinner));
        // A keeper must live to remove its container. Anything else would only sit on the lease.
        if !await_end(&mut process, signals, Duration::from_secs(2))
            && !matches!(runtime, Runtime::Engine(_))
        {
            let _ = rustix::process::kill_process_group(Pid::from_child(&process), Signal::KILL);
        }
        outcome
    }
}

impl Running<'_> {
    pub fn init(&self) -> Option<Pid> {
        rustix::net::sockopt::socket_peercred(&self.channel).ok().map(|init| init.pid)
    }

    pub fn finish(mut self, signals: &mut Signals, ui: Ui) {
        drop(self.channel);
        if !await_end(&mut self.process, signals, FINISH_PATIENCE) {
            ui.note(format!("{} is still removing the box", self.runtime));
        }
    }
}

/// False if the process outlasts the limit, or the user's patience.
fn await_end(process: &mut Child, signals: &mut Signals, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    while !has_ended(process) {
        let left = deadline.saturating_duration_since(Instant::now());
        let failed = wait([readable(signals)], Some(left)).is_err();
        if left.is_zero() || failed || interruption(signals) == Some(Signal::INT) {
            return false;
        }
    }
    true
}

fn has_ended(process: &mut Child) -> bool {
    !matches!(process.try_wait(), Ok(None))
}

fn interruption(signals: &mut Signals) -> Option<Signal> {
    signals.take().into_iter().find(|signal| INTERRUPTIONS.contains(signal))
}
