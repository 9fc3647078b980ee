//! Attaches cuda-gdb to a running process.
//!
//! If possible, the debugger runs outside the box. Yama (the Linux module that restricts `ptrace`)
//! then lets the debugger attach to any process in the box's user namespace. For a debugger inside
//! the box, init must first make the target allow tracing.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use super::GdbOptions;
use super::startup::{OLDEST, Startup, WITH_DRIVER_LOGS, bytecode_cache};
use super::target::{TargetRequest, candidates};
use crate::error::{Error, Result};
use crate::lease::ListedSession;
use crate::probe::descendants::ProcessInfo;
use crate::probe::gpu::Release;
use crate::probe::process;
use crate::probe::toolkit::Tool;
use crate::protocol::{Job, SELF_VARIABLE, SessionDetails};
use crate::session::{AttachCommand, SessionClient, attach_outside};
use crate::sys::fs::own_program;
use crate::text::{shell_quoted, table};
use crate::ui::Ui;

/// This cuda-gdb hangs on attaching to a process that has not started CUDA.
pub const HANGS_WITHOUT_CUDA: Release = Release(13, 2);

/// Returns cuda-gdb's exit status.
pub fn attach(
    session: &ListedSession,
    request: TargetRequest,
    options: &GdbOptions,
    ui: Ui,
) -> Result<u8> {
    let client = SessionClient::connect(session)?;
    let details = &client.details;
    let target = choose(details, request, &session.info.name.to_string())?;
    let attach = command_in_session(&client, target, options, true)?;
    let place = if details.has_our_pids() { "" } else { " inside" };
    ui.note(format!("attaching to {} (pid {}{place})", target.name, target.pid));
    let pid = target.pid;
    Ok(client.attach(pid, attach, options.streams())?.0.pass_to_caller())
}

/// Like [`attach`], for a process that is in no session.
pub fn attach_to_process(
    target: &ProcessInfo,
    debugger: &Tool,
    options: &GdbOptions,
    ui: Ui,
) -> Result<u8> {
    let job = job_for_process(target, debugger, options, true)?;
    ui.note(format!("attaching to {} (pid {})", target.name, target.pid));
    Ok(attach_outside(target.pid, &job, None, options.streams())?.0.pass_to_caller())
}

/// How cuda-gdb is started for one of a session's processes. Only a debugger that `is_for_user`
/// gets cudabox's defaults and scripts.
pub(super) fn command_in_session(
    client: &SessionClient,
    target: &ProcessInfo,
    options: &GdbOptions,
    is_for_user: bool,
) -> Result<AttachCommand> {
    let details = &client.details;
    let attach = &details.job.attach;
    let is_from_outside = attach.outside_variables.is_some()
        && details.has_our_pids()
        && process::is_traceable(target.pid);
    check_target(target, is_from_outside || client.allow_tracing(target), attach.release)?;
    let mut argv = attach.debugger.clone();
    if is_from_outside {
        argv.extend(["-iex".into(), sysroot_command(target.pid)]);
    }
    let cudabox =
        if is_from_outside { vec![own_program()?.into()] } else { attach.cudabox.clone() };
    let startup = startup_for(attach.release, options).filter(|_| is_for_user);
    let variables = add_arguments(&mut argv, target, options, startup, &cudabox);
    Ok(AttachCommand { argv, variables, is_from_outside })
}

/// Like [`command_in_session`], for a process that is in no session.
pub(super) fn job_for_process(
    target: &ProcessInfo,
    debugger: &Tool,
    options: &GdbOptions,
    is_for_user: bool,
) -> Result<Job> {
    check_target(target, process::is_traceable(target.pid), Some(debugger.release))?;
    let mut argv = vec![debugger.path.clone().into()];
    let startup = startup_for(Some(debugger.release), options).filter(|_| is_for_user);
    let mut environment =
        add_arguments(&mut argv, target, options, startup, &[own_program()?.into()]);
    // The debugger and the driver find each other through files in `TMPDIR`.
    let is_shared = |(name, _): &(OsString, _)| name == "TMPDIR" || name == "CUDA_VISIBLE_DEVICES";
    environment.extend(std::env::vars_os().filter(|it| !is_shared(it) && it.0 != "PYTHONHOME"));
    environment.extend(process::environment(target.pid).into_iter().filter(is_shared));
    let cwd = std::env::current_dir().unwrap_or("/".into()).into();
    Ok(Job { cwd, environment, argv, ends_when_terminal_closes: true, ..Job::default() })
}

fn startup_for(debugger: Option<Release>, options: &GdbOptions) -> Option<Startup> {
    let startup = Startup {
        hides_driver_logs: debugger >= Some(WITH_DRIVER_LOGS),
        attaches: true,
        has_python_stacks: true,
        ..options.startup()
    };
    (debugger >= Some(OLDEST)).then_some(startup)
}

/// Adds the remaining arguments to cuda-gdb's command line. Returns the variables that it needs.
fn add_arguments(
    argv: &mut Vec<OsString>,
    target: &ProcessInfo,
    options: &GdbOptions,
    startup: Option<Startup>,
    cudabox: &[OsString],
) -> Vec<(OsString, OsString)> {
    let _ = bytecode_cache().map(|it| DirBuilder::new().mode(0o700).create(it));
    argv.extend(options.argv(startup.as_ref()));
    argv.push(format!("--pid={}", target.pid).into());
    let own = (SELF_VARIABLE, shell_quoted(cudabox).into());
    let variables = startup.iter().flat_map(Startup::variables).chain([own]);
    variables.map(|(name, value)| (name.into(), value)).collect()
}

fn choose<'a>(
    details: &'a SessionDetails,
    request: TargetRequest,
    session: &str,
) -> Result<&'a ProcessInfo> {
    let request = match request {
        // For a process in a container, nvidia-smi and ps show the ID that the host has for it.
        TargetRequest::Pid(pid) => {
            TargetRequest::Pid(process::in_namespace(pid, &details.pid_namespace).unwrap_or(pid))
        }
        other => other,
    };
    let problem = match candidates(&details.processes, request)[..] {
        [only] => return Ok(only),
        [] => "has no such process",
        _ => "has several processes",
    };
    let row = |process: &ProcessInfo| {
        let rank = process.rank.map(|rank| format!("rank {rank}")).unwrap_or_default();
        let gpu = if process.uses_gpu { "on a GPU" } else { "" };
        [format!("pid {}", process.pid), process.name.clone(), rank, gpu.into()]
    };
    Err(Error::new(format!("session {session} {problem}"))
        .causes(table(&Vec::from_iter(details.processes.iter().map(row))))
        .hint(format!("name one: `cudabox attach {session} PID`, or add --rank N")))
}

/// Refuses an attach that would fail or hang.
fn check_target(target: &ProcessInfo, is_traceable: bool, debugger: Option<Release>) -> Result<()> {
    let refusal = Error::new(format!("cannot attach to {} (pid {})", target.name, target.pid));
    if target.is_traced {
        return Err(refusal
            .cause("a debugger is already attached to it")
            .hint("use that debugger"));
    }
    if !is_traceable {
        let why = target.why_untraceable();
        let hint = "start the program under `cudabox debug` instead";
        return Err(refusal.cause(why.message).hint(hint).hints(why.hints));
    }
    if target.lacks_context {
        return Err(refusal
            .cause("it has no CUDA context, and cuda-gdb hangs on attaching to such a process")
            .hint("if it is a launcher, attach to one of its ranks"));
    }
    if !target.uses_gpu && debugger == Some(HANGS_WITHOUT_CUDA) {
        return Err(refusal
            .cause(
                "it has not started CUDA, and cuda-gdb 13.2 hangs on attaching to such a process",
            )
            .hint("try again once it has, or start the session with --toolchain 12"));
    }
    Ok(())
}

/// Tells a debugger outside the box where the process's executable and libraries are. Without this,
/// the debugger would try to enter the box, which is not permitted.
fn sysroot_command(pid: u32) -> OsString {
    let root = if process::maps_our_files(pid) { "/".into() } else { format!("/proc/{pid}/root") };
    format!("set sysroot {root}").into()
}
