//! Attaching to a job that is running kernels, and leaving it unharmed.

use std::fs;
use std::io::Read;
use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use crate::support::run::{Ended, Run};
use crate::support::terminal::{PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("attach_stops_an_endless_kernel", attach_stops_an_endless_kernel),
    ("the_job_survives_a_hang_up_during_attach", |it| survives(it, Terminal::hang_up)),
    ("the_job_survives_a_killed_attach", |it| survives(it, Terminal::kill)),
];

/// Succeeds if `launch_loop` has a debugger attached.
const IS_TRACED: &str = "grep -q \"^TracerPid:.[1-9]\" /proc/$(pgrep -xn launch_loop)/status";

/// Returns the session's name and its process, once the program has printed `launched`.
fn start_job(workspace: &Workspace, command: &str) -> (String, Child) {
    let name = format!("job-{}", fastrand::u32(..));
    let mut job = workspace.boxed(&format!("run --name {name} {command}")).start();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    (name, job)
}

fn attach_stops_an_endless_kernel(workspace: &Workspace) -> Ready {
    workspace.build("endless")?;
    let (name, job) = start_job(workspace, "./endless");
    let ended = workspace.cudabox(&format!("attach --batch --ex 'print left % 2' {name}")).run();
    workspace.cudabox(&format!("stop {name}")).succeeds();
    ended.prints("count_down").prints("$1 = 1");
    Ended::of(job).exits(143).never_shows("kept");
    Ok(())
}

/// The job runs into its breakpoints afterwards, and would crash if one were still there.
fn survives(workspace: &Workspace, end_debugger: fn(Terminal)) -> Ready {
    workspace.build("launch_loop")?;
    for (state, breakpoint, then_shows) in [
        ("at-breakpoint", "break tick", "hit Breakpoint"),
        ("running", "break puts", "Continuing"),
        ("false-condition", "break tick if *count < 0", "Continuing"),
    ] {
        let (name, job) = start_job(workspace, &format!("./launch_loop {state}"));
        let attach = format!("attach --gdb-arg=-iex --gdb-arg='set pagination off' {name}");
        let mut terminal = Terminal::start(&mut workspace.cudabox(&attach));
        terminal.shows(PROMPT).enter("break finish").shows(PROMPT);
        terminal.enter(breakpoint).shows(PROMPT).enter("continue").shows(then_shows);
        sleep(Duration::from_millis(500));
        end_debugger(terminal);
        let is_traced =
            || workspace.shell(&format!("./cudabox exec {name} sh -c '{IS_TRACED}'")).run();
        eventually("the debugger has detached", || is_traced().status == Some(1));
        fs::write(workspace.directory.path().join(state), "").unwrap();
        Ended::of(job).exits(0).prints("correct");
    }
    Ok(())
}
