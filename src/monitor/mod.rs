//! Watches a job from inside its box, and records why it crashed or where it was stopped.
//!
//! The monitor is a separate process that traces the program and all of its descendants. The
//! program itself replaces the process that init started, so that its ID, its signals and its exit
//! status are what they would be without a monitor.

mod contexts;
mod shutdown;
mod signals;
mod stderr;
mod stop;
mod tracer;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use rustix::process::{self, PTracer, Pid, Signal, WaitOptions};

use self::tracer::Tracer;
use crate::error::{Context, Result};
use crate::plan::Directories;
use crate::probe::dump::EXTENSION;
use crate::probe::program::cannot_execute;
use crate::sys::signals::{BlockedSignals, FORWARDED, SignalSet};
use crate::sys::{ptrace, seccomp, startup};

/// The hidden verb.
pub const VERB: &str = "box-monitor";
/// The file, among the session's artifacts, that has the monitor's [`Log`](crate::findings::Log).
pub const LOG: &str = "stacks.json";
pub const BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";

#[derive(Debug, Args)]
pub struct Options {
    /// The log and the dumps are artifacts. The pipes that ask for a dump are scratch files.
    #[command(flatten)]
    directories: Directories,
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

/// The name of a process's dump. The driver replaces `%p` with the process's ID.
pub fn dump_name(pid: impl std::fmt::Display) -> String {
    format!("gpu-{pid}.{EXTENSION}")
}

/// Like [`dump_name`], for the pipe through which a process is asked for a dump.
pub fn pipe_name(pid: impl std::fmt::Display) -> String {
    format!("dump-pipe-{pid}")
}

/// Starts the monitor, and becomes the program.
pub fn main(options: &Options) -> Result<u8> {
    let is_traced = start(options).context("cannot start the monitor")?;
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let mut blocked = SignalSet::blocked();
    if is_traced {
        // Without the filter, a report lacks only the text of a failed assertion.
        let _ = seccomp::trace_writes_to_stderr();
    } else {
        command.env("PYTHONFAULTHANDLER", "1");
        // The monitor cannot intercept Ctrl-C, so it looks for a SIGINT that is pending.
        blocked = blocked.with(Signal::INT);
    }
    // SAFETY: `exec` does not fork, so the closure runs in this process, which has one thread.
    unsafe {
        command.pre_exec(move || {
            startup::restore();
            blocked.block_only();
            Ok(())
        });
    }
    let error = crate::error::Error::new(command.exec().to_string());
    Err(cannot_execute(options.command[0].as_ref(), error))
}

/// Returns whether the monitor is tracing this process.
fn start(options: &Options) -> io::Result<bool> {
    let (program, init) = (process::getpid(), process::getppid());
    let (mut ours, mut monitors) = UnixStream::pair()?;
    // The monitor stays in the job's process group, so it gets the job's signals too.
    let _blocked = BlockedSignals::new(FORWARDED.into_iter().chain([Signal::TTIN, Signal::TTOU]));
    // SAFETY: this process has only one thread, and so has each copy of it.
    let fork = || unsafe { crate::sys::command::fork() };
    // Forking twice makes the monitor a child of init. The program then has no unexpected child.
    let Some(child) = fork()? else {
        if let Ok(None) = fork() {
            drop(ours);
            let _ = serve(options, program, init, &mut monitors);
        }
        std::process::exit(0);
    };
    drop(monitors);
    process::waitpid(Some(child), WaitOptions::empty()).ok();

    // Under Yama, a process must name a tracer that is not its ancestor.
    let mut pid = [0; 4];
    ours.read_exact(&mut pid)?;
    let _ = Pid::from_raw(i32::from_ne_bytes(pid))
        .map(|it| process::set_ptracer(PTracer::ProcessID(it)));
    let mut is_traced = [0];
    ours.write_all(&[1])?;
    ours.read_exact(&mut is_traced)?;
    Ok(is_traced == [1])
}

fn serve(
    options: &Options,
    program: Pid,
    init: Option<Pid>,
    socket: &mut UnixStream,
) -> io::Result<()> {
    rustix::thread::set_name(c"box-monitor")?;
    // A reader of the program's output must see its end when the program closes it.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for descriptor in startup::close_descriptors_on_exec().into_iter().chain(0..3) {
        // SAFETY: nothing in this process owns a descriptor that it has inherited.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), descriptor) };
    }
    let mut tracer = Tracer::new(options, program, init.unwrap_or(program))?;
    socket.write_all(&process::getpid().as_raw_pid().to_ne_bytes())?;
    socket.read_exact(&mut [0])?;
    let attached = ptrace::attach_to_tree(program);
    tracer.set_trace_error(attached.as_ref().err());
    socket.write_all(&[attached.is_ok().into()])?;
    tracer.run()
}
