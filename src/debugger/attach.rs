//! Attaches cuda-gdb to a process of a running session.
//!
//! If possible, the debugger runs outside the box. Yama (the Linux module that restricts `ptrace`)
//! then lets the debugger attach to any process in the box's user namespace. A debugger inside the
//! box could attach only to the session's main command.

use std::ffi::OsString;

use super::GdbOptions;
use super::target::{TargetRequest, candidates};
use crate::error::{Error, Result};
use crate::lease::ListedSession;
use crate::probe::descendants::ProcessInfo;
use crate::probe::gpu::Release;
use crate::probe::process;
use crate::probe::yama::Yama;
use crate::protocol::SessionDetails;
use crate::session::{Place, SessionClient};
use crate::text::table;
use crate::ui::Ui;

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
    let Attach { argv, place } = Attach::new(details, target, options)?;
    let (pid, name) = (target.pid, &target.name);
    ui.note(format!(
        "attaching to {name} (pid {pid}{})",
        if details.has_our_pids() { "" } else { " inside" }
    ));
    client.attach(pid, place, argv, options.streams())
}

/// How cuda-gdb is started for one of a session's processes.
pub(super) struct Attach {
    pub argv: Vec<OsString>,
    pub place: Place,
}

impl Attach {
    pub fn new(
        details: &SessionDetails,
        target: &ProcessInfo,
        options: &GdbOptions,
    ) -> Result<Self> {
        let attach = &details.job.attach;
        let is_from_outside = attach.outside_variables.is_some()
            && details.has_our_pids()
            && process::is_traceable(target.pid);
        check_target(target, is_from_outside || target.is_traceable, attach.release)?;
        let mut argv = attach.debugger.clone();
        if is_from_outside {
            argv.extend(["-iex".into(), sysroot_command(target.pid)]);
        }
        argv.extend(options.argv());
        argv.push(format!("--pid={}", target.pid).into());
        Ok(Self { argv, place: if is_from_outside { Place::Outside } else { Place::Inside } })
    }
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
pub(super) fn check_target(
    target: &ProcessInfo,
    is_traceable: bool,
    debugger: Option<Release>,
) -> Result<()> {
    let refusal = Error::new(format!("cannot attach to {} (pid {})", target.name, target.pid));
    if target.is_traced {
        return Err(refusal
            .cause("a debugger is already attached to it")
            .hint("use that debugger"));
    }
    if !is_traceable {
        let why = Yama::probe().restriction();
        let why = why.unwrap_or_else(|| Error::new("it does not allow debuggers to attach"));
        let hint = "start the program under `cudabox debug` instead";
        return Err(refusal.cause(why.message).hint(hint).hints(why.hints));
    }
    if !target.uses_gpu && debugger == Some(Release(13, 2)) {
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
