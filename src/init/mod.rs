//! Init, the first process in every box. It starts the command, and makes all runtimes behave
//! alike.
//!
//! Init watches its socket to cudabox. When that socket closes, for any reason, init kills and
//! reaps every process in the box, and only then releases the lease.
//!
//! Init forks for each client (`exec` or `attach`). The copy serves that client in the same way as
//! init serves cudabox, with a socket, a pty and a job of its own.

mod detach;
pub mod devcontainer;
pub mod image_access;
mod image_changes;
mod listeners;
mod pid_range;
mod program;
pub mod python_guard;
pub mod reap;
mod setup;
mod spawn;
mod supervise;
mod tracing;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use self::detach::Attachment;
use self::image_changes::ChangeDetector;
use self::listeners::Listeners;
use self::spawn::Spawner;
use crate::error::{Context, Error, Result};
use crate::probe::descendants::list_descendants;
use crate::probe::process::pid_namespace;
use crate::protocol::{
    Channel, Exit, FromInit, Hello, IMAGE_UNCHANGED, Job, SessionDetails, ToInit, VERSION,
};
use crate::sys::command::fork;
use crate::sys::pty::Pty;
use crate::sys::signals::{FORWARDED, SignalSet, Signals};

const CONNECTION_FAILED: &str = "the box's init cannot communicate with cudabox";

/// Connects to cudabox through `socket`. If `socket` is `None`, standard input is the connection.
pub fn main(socket: Option<&Path>) -> Result<()> {
    let stream = socket.map_or_else(take_stdin, UnixStream::connect).context(CONNECTION_FAILED)?;
    let _ = rustix::thread::set_name(c"init");
    SignalSet::default().block_only();
    // Raise the limit on open files, because init holds two copies of each descriptor that it
    // passes on.
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let _range = pid_range::reserve();
    // Only an engine's container has a socket.
    let changes = socket.and_then(|_| ChangeDetector::start());
    Init::new(Channel(stream), process::getpid())?.run();
    if changes.is_some_and(|it| it.is_unchanged()) {
        let _ = io::stderr().write_all(IMAGE_UNCHANGED.as_bytes());
    }
    Ok(())
}

fn take_stdin() -> io::Result<UnixStream> {
    let stream = rustix::stdio::stdin().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(stream.into())
}

struct Init {
    channel: Channel,
    signals: Signals,
    /// The session's first init. That is this process, unless this is a fork that serves a client.
    main_init: Pid,
    pty: Option<Pty>,
    /// Only the main init has these.
    listeners: Option<Listeners>,
    /// Only a copy that serves a client has this.
    tracing: Option<tracing::Requester>,
    /// Present if the job is a debugger that attaches to a running process.
    attachment: Option<Attachment>,
}

impl Init {
    fn new(channel: Channel, main_init: Pid) -> Result<Self> {
        let signals = Signals::catch(FORWARDED.into_iter().chain([Signal::CHILD]));
        let signals = signals.context("cannot catch signals")?;
        // This fails, harmlessly, if the runtime has already made init a session leader.
        let _ = process::setsid();
        // Orphans must become init's children, so that init can find and kill them.
        process::set_child_subreaper(Some(process::getpid())).context("cannot adopt orphans")?;
        channel.send(&Hello { version: VERSION }, &[]).context(CONNECTION_FAILED)?;
        Ok(Self {
            channel,
            signals,
            main_init,
            pty: None,
            listeners: None,
            tracing: None,
            attachment: None,
        })
    }

    /// Runs one job, kills what it leaves behind, and reports how it ended.
    fn run(&mut self) {
        let exit = self.run_job();
        self.listeners.iter_mut().for_each(Listeners::begin_ending);
        let is_teardown_pending = reap::is_only_teardown_left();
        let exit = exit.map(|exit| Exit { is_teardown_pending, ..exit });
        // The kernel's teardown can be slow, so the user does not wait for it. The lease is still
        // held until the teardown is done.
        if is_teardown_pending {
            let lease = self.listeners.take().and_then(|listeners| listeners.lease);
            lease.iter().for_each(|lease| lease.open_end_notice());
            self.report(exit);
            reap::kill_descendants(|_| false);
            lease.into_iter().for_each(|lease| lease.release());
        } else {
            reap::kill_descendants(|_| false);
            let lease = self.listeners.take().and_then(|listeners| listeners.lease);
            lease.into_iter().for_each(|lease| lease.release());
            self.report(exit);
        }
    }

    fn report(&self, exit: Result<Exit>) {
        if self.channel.send(&FromInit::Ended(exit), &[]).is_err() {
            self.pty.iter().for_each(Pty::restore_user_terminal);
        }
    }

    fn run_job(&mut self) -> Result<Exit> {
        let (job, spawner) = self.receive_job()?;
        let ignored = spawner.ignored_signals();
        if let Some(compile) = &job.compile {
            let exit = self.supervise(spawner.spawn_compiler(compile)?, &job, ignored)?;
            match exit.status {
                0 => {}
                // A signal ended the compiler.
                129..=192 => return Ok(exit),
                status => {
                    return Err(Error::new(format!("nvcc failed with status {status}")).hint(
                        "fix the errors above; to use other flags, compile it yourself with -g -G",
                    ));
                }
            }
        }
        let mut argv = match job.program_check {
            Some(check) => program::resolve(&job, check)?,
            None => job.argv.clone(),
        };
        let command = match &self.attachment {
            Some(attachment) => {
                attachment.add_control_terminal(&mut argv);
                spawner.spawn_attaching_debugger(&argv)?
            }
            None => spawner.spawn(&argv)?,
        };
        // When the command closes a pipe, the reader must see end-of-file. So init closes its own
        // copies of the command's descriptors.
        drop(spawner);
        self.supervise(command, &job, ignored)
    }

    /// Handles the messages that come before the job starts.
    fn receive_job(&mut self) -> Result<(Box<Job>, Spawner)> {
        loop {
            match self.channel.receive().context(CONNECTION_FAILED)? {
                (ToInit::Hold, descriptors) => {
                    self.listeners = Some(Listeners::new(descriptors).context(CONNECTION_FAILED)?);
                }
                (ToInit::WillAttachTo(pid), mut session_end) => {
                    let target = Pid::from_raw(pid.try_into().unwrap_or(0));
                    let attachment = target.map(|it| Attachment::new(it, session_end.pop()));
                    self.attachment = attachment.transpose().context("cannot open a pty")?;
                }
                (ToInit::AllowTracing(pid), _) => {
                    let is_allowed = self.tracing.as_ref().is_some_and(|it| it.request(pid));
                    let answer = FromInit::TracingAllowed(is_allowed);
                    self.channel.send(&answer, &[]).context(CONNECTION_FAILED)?;
                }
                (ToInit::OpenTerminal, mut terminal) => self.open_terminal(terminal.pop())?,
                (ToInit::Start(job, inheritance), descriptors) => {
                    setup::create(&job.setup)?;
                    if let Some(check) = job.program_check.filter(|check| check.is_in_image) {
                        program::check_glibc()?;
                        image_access::ensure(
                            &job.environment.iter().cloned().collect(),
                            job.argv[check.index].as_ref(),
                        )?;
                    }
                    let pty = self.pty.as_ref();
                    let spawner =
                        Spawner::new(&job, *inheritance, descriptors, pty, self.main_init);
                    return Ok((job, spawner?));
                }
                (ToInit::Signal(..) | ToInit::HangUp | ToInit::Terminate, _) => {}
            }
        }
    }

    fn open_terminal(&mut self, user_terminal: Option<OwnedFd>) -> Result<()> {
        let (pty, master) = Pty::open_controlling(user_terminal).context("cannot open a pty")?;
        rustix::io::ioctl_fionbio(&master, true).context("cannot open a pty")?;
        self.pty = Some(pty);
        self.channel.send(&FromInit::Terminal, &[master.as_fd()]).context(CONNECTION_FAILED)?;
        if let Some(attachment) = &mut self.attachment {
            attachment.console = Some(master);
        }
        Ok(())
    }

    /// Forks a copy of init for a client. If the fork fails, the client's connection is closed.
    fn serve_client(&mut self, client: Channel, job: &Job) {
        // SAFETY: init has only one thread.
        let Ok(None) = (unsafe { fork() }) else { return };
        if let Ok(copy) = Self::new(client, self.main_init) {
            let mut original = std::mem::replace(self, copy);
            let details = SessionDetails {
                job: job.without_command(),
                processes: list_descendants(self.main_init),
                pid_namespace: pid_namespace("self"),
            };
            let session_end =
                original.listeners.as_ref().and_then(Listeners::session_end_for_client);
            let sent =
                self.channel.send(&FromInit::Details(details.into()), session_end.as_slice());
            self.tracing = original.listeners.take().map(|it| it.tracing.into_requester());
            // The copy must not keep the main init's sockets or its lease open.
            drop(original);
            if sent.is_ok() {
                self.run();
            }
        }
        std::process::exit(0);
    }
}
