//! `cudabox attach`: cuda-gdb on a process that is already running in a session.

use crate::cli;
use crate::error::{Error, Result};
use crate::probe::gpu::Release;
use crate::probe::process;
use crate::protocol::{ProcessInfo, Welcome};
use crate::session::{Inherited, Visit, find_own};
use crate::text::table;
use crate::ui::Ui;

pub fn main(arguments: &cli::Attach) -> Result<u8> {
    let inherited = Inherited::capture();
    let visit = Visit::begin(&find_own(&arguments.session)?)?;
    let target = pick(&visit.welcome, arguments)?;
    let ProcessInfo { pid, name, .. } = target;
    let refusal = Error::new(format!("cannot attach to {name} (pid {pid})"));
    if target.is_traced {
        return Err(refusal.cause("a debugger is on it already").hint("use that debugger"));
    }
    if !target.is_traceable {
        let why = process::yama().explain();
        let way = "start the program under `cudabox debug` instead";
        return Err(refusal.cause(why.message).hint(way).hints(why.hints));
    }
    if !target.uses_gpu && visit.welcome.job.release == Some(Release(13, 2)) {
        return Err(refusal
            .cause(
                "it has not started CUDA, and cuda-gdb 13.2 hangs on attaching to such a process",
            )
            .hint("try again once it has, or start the session with --toolchain 12"));
    }
    Ui::Normal.note(format!("attaching to {name} (pid {pid} inside)"));
    let options = arguments.debugger.options();
    let mut words = [visit.welcome.job.debugger.clone(), options.words()].concat();
    words.push(format!("--pid={pid}").into());
    visit.run(words, !options.batch, &inherited)
}

/// The one that was asked for; else the only one on a GPU; else the only one with no children.
fn pick<'a>(welcome: &'a Welcome, arguments: &cli::Attach) -> Result<&'a ProcessInfo> {
    let all = &welcome.processes;
    let mut found: Vec<_> = all.iter().collect();
    let mut narrow = |is_wanted: &dyn Fn(&ProcessInfo) -> bool, insist: bool| {
        if insist || found.iter().any(|it| is_wanted(it)) {
            found.retain(|it| is_wanted(it));
        }
    };
    if let Some(pid) = arguments.pid {
        // nvidia-smi and ps show the number that the host has for it.
        let translated = process::in_namespace(pid, &welcome.pid_namespace);
        narrow(&|it| it.pid == translated.unwrap_or(pid), true);
    }
    if arguments.rank.is_some() {
        narrow(&|it| it.rank == arguments.rank, true);
    }
    narrow(&|it| it.uses_gpu, false);
    narrow(&|it| all.iter().all(|other| other.parent != it.pid), false);

    let problem = match found[..] {
        [only] => return Ok(only),
        [] => "has no such process",
        _ => "has several processes",
    };
    let row = |it: &ProcessInfo| {
        let rank = it.rank.map(|rank| format!("rank {rank}")).unwrap_or_default();
        [
            format!("pid {}", it.pid),
            it.name.clone(),
            rank,
            if it.uses_gpu { "on a GPU" } else { "" }.into(),
        ]
    };
    let session = &arguments.session;
    Err(Error::new(format!("session {session} {problem}"))
        .causes(table(&Vec::from_iter(all.iter().map(row))))
        .hint(format!("name one: `cudabox attach {session} PID`, or add --rank N")))
}
