//! PID 1 of every box. It is what makes the runtimes alike.
//!
//! Its socket to cudabox is its lifeline: when that closes, for whatever reason, init kills and
//! reaps everything in the box, and only then lets go of the lease.
//!
//! For each visitor at the session's door it forks. The copy serves that visitor just as init
//! serves cudabox, with a pty, a job and a lifeline of its own.

mod census;
mod furnish;
mod image;
mod job;
mod lodger;
mod pty;
mod reap;
mod salvage;
mod stagger;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::{ForkResult, fork};
use rustix::process::{self, Pid, Signal};

use self::job::Launcher;
pub use self::lodger::{StartPermit, lodge};
use self::pty::Pty;
use crate::error::{Context, Error, Result};
use crate::protocol::{Channel, FromInit, Job, ToInit, Welcome};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::{FORWARDED, Signals, status_after};

const LIFELINE: &str = "the box has lost its connection to cudabox";
/// How a visitor's copy of init asks the real one to end the session.
const STOP: Signal = Signal::POWER;
/// How long `stop` gives the command to end by itself.
const GRACE: Duration = Duration::from_secs(3);

pub fn main(socket: &Path) -> Result<()> {
    let channel = Channel(UnixStream::connect(socket).context(LIFELINE)?);
    let _range = stagger::stagger();
    Init::new(channel, process::getpid())?.attend();
    Ok(())
}

struct Init {
    channel: Channel,
    signals: Signals,
    /// The box's real init, which a copy is not.
    first: Pid,
    pty: Option<Pty>,
    front: Option<Front>,
    /// The job, if it has anything to salvage.
    salvage: Option<Box<Job>>,
}

/// What the session shows to the rest of the machine.
struct Front {
    door: UnixListener,
    info: UnixListener,
    _lease: Option<OwnedFd>,
}

impl Init {
    fn new(channel: Channel, first: Pid) -> Result<Self> {
        let signals = Signals::catch(FORWARDED.into_iter().chain([Signal::CHILD, STOP]));
        // Some runtimes have done this already.
        let _ = process::setsid();
        // Without a PID namespace, orphans would otherwise slip away to the host's init.
        let _ = process::set_child_subreaper(Some(process::getpid()));
        let signals = signals.context("cannot catch signals")?;
        Ok(Self { channel, signals, first, pty: None, front: None, salvage: None })
    }

    fn attend(&mut self) {
        let outcome = self.serve();
        reap::everything();
        self.front = None;
        let outcome = self.salvage.as_deref().map_or(Ok(()), salvage::salvage).and(outcome);
        let delivered = self.channel.send(&FromInit::Ended(outcome), &[]);
        if let (Err(_), Some(pty)) = (delivered, &self.pty) {
            pty.rescue_users_terminal();
        }
    }

    fn serve(&mut self) -> Result<u8> {
        let (job, launcher) = loop {
            match self.channel.receive().context(LIFELINE)? {
                (ToInit::Keep, files) => {
                    let mut files = files.into_iter();
                    self.front = files.next().zip(files.next()).map(|(door, info)| Front {
                        door: door.into(),
                        info: info.into(),
                        _lease: files.next(),
                    });
                }
                (ToInit::OpenTerminal, mut users) => {
                    let (pty, master) = Pty::open(users.pop()).context("cannot open a pty")?;
                    self.pty = Some(pty);
                    self.channel.send(&FromInit::Terminal, &[master.as_fd()]).context(LIFELINE)?;
                }
                (ToInit::Start(job, inheritance), files) => {
                    let pty = self.pty.as_ref();
                    let launcher = Launcher::new(&job, *inheritance, files, pty, self.first);
                    break (job, launcher?);
                }
                (ToInit::Signal(signal), _) => return Ok(status_after(signal)),
                (ToInit::Stop, _) => {
                    process::kill_process(self.first, STOP).context("cannot reach init")?;
                    return Ok(0);
                }
            }
        };
        self.salvage = (!job.salvage.is_empty()).then(|| job.clone());
        job.unprobed.map(|_| image::check_glibc()).transpose()?;
        if let Some(compile) = &job.compile {
            match self.supervise(launcher.start_aside(compile)?, &job)? {
                0 => {}
                interrupted @ 129..=192 => return Ok(interrupted),
                status => {
                    return Err(Error::new(format!("nvcc failed with status {status}")).hint(
                        "mend what it reports; to use other flags, compile it yourself with -g -G",
                    ));
                }
            }
        }
        let resolved = job.unprobed.map(|program| image::resolve(&job, program)).transpose()?;
        let command = launcher.start(resolved.as_ref().unwrap_or(&job.command))?;
        // A pipe's other end must see it close when the command closes it.
        drop(launcher);
        self.supervise(command, &job)
    }

    /// Passes signals on, admits visitors and reaps orphans, until the command ends.
    fn supervise(&mut self, command: Pid, job: &Job) -> Result<u8> {
        // The group is gone if the command has just died.
        let forward = |signal| process::kill_process_group(command, signal).unwrap_or(());
        let mut deadline: Option<Instant> = None;
        loop {
            let front = self.front.as_ref();
            let (door, info) =
                front.map(|it| (readable(&it.door), readable(&it.info))).unwrap_or_default();
            let interests = [readable(&self.channel), readable(&self.signals), door, info];
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let [message, _, visitor, onlooker] = wait(interests, left).context("cannot wait")?;
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(status_after(Signal::KILL.as_raw()));
            }
            let mut signals = self.signals.take();
            match message.then(|| self.channel.receive()).transpose().context(LIFELINE)? {
                Some((ToInit::Signal(number), _)) => {
                    Signal::from_named_raw(number).into_iter().for_each(forward)
                }
                Some((ToInit::Stop, _)) => signals.push(STOP),
                _ => {}
            }
            // An onlooker has learnt all there is to learn by connecting.
            front.filter(|_| onlooker).map(|front| front.info.accept());
            if let Some(Ok((stream, _))) = front.filter(|_| visitor).map(|it| it.door.accept()) {
                self.admit(Channel(stream), job);
            }
            for mut signal in signals {
                if signal == STOP {
                    deadline.get_or_insert(Instant::now() + GRACE);
                    signal = Signal::TERM;
                }
                // With its terminal gone, nobody is left to end a command that hangs.
                if signal == Signal::HUP {
                    deadline.get_or_insert(Instant::now() + GRACE * 3);
                }
                // The terminal has hung up, or an engine is stopping the container.
                if signal == Signal::HUP || signal == Signal::TERM {
                    forward(signal);
                    forward(Signal::CONT);
                }
            }
            for status in reap::changes_of(command) {
                if status.stopped() {
                    self.channel.send(&FromInit::Stopped, &[]).context(LIFELINE)?;
                } else if let Some(signal) = status.terminating_signal() {
                    if signal == Signal::INT.as_raw() {
                        self.channel.send(&FromInit::Interrupted, &[]).context(LIFELINE)?;
                    }
                    return Ok(status_after(signal));
                } else if let Some(status) = status.exit_status() {
                    return Ok(status as u8);
                }
            }
        }
    }

    /// If the fork fails, the visitor finds the door shut.
    fn admit(&mut self, visitor: Channel, job: &Job) {
        // SAFETY: init has only one thread.
        if !matches!(unsafe { fork() }, Ok(ForkResult::Child)) {
            return;
        }
        if let Ok(copy) = Self::new(visitor, self.first) {
            // Everything of the real init's is closed here, so that its peers see it go.
            drop(std::mem::replace(self, copy));
            let welcome = Welcome {
                job: job.for_visitor(),
                processes: census::take(self.first),
                pid_namespace: crate::probe::process::pid_namespace("self"),
            };
            if self.channel.send(&FromInit::Welcome(welcome.into()), &[]).is_ok() {
                self.attend();
            }
        }
        std::process::exit(0);
    }
}
