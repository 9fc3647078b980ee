//! Several users, debuggers and profilers on one real GPU.

use std::process::Command;

use crate::support::namespace::run_as;
use crate::support::run::{Ended, Run};
use crate::support::terminal::{PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::{Test, Workspace};

pub const TESTS: &[Test] = &[
    ("two_users_queue_and_share", two_users_queue_and_share),
    (
        "eight_debuggers_stop_in_their_kernels_at_once",
        eight_debuggers_stop_in_their_kernels_at_once,
    ),
    ("two_profilers_take_turns", two_profilers_take_turns),
    ("an_inner_launch_uses_the_outer_gpu", an_inner_launch_uses_the_outer_gpu),
];

fn two_users_queue_and_share(workspace: &Workspace) -> Ready {
    let [first, second] = [workspace.other_user(1)?, workspace.other_user(2)?];
    workspace.build("bitreverse")?;
    let plan = workspace.boxed("run --dry-run true").succeeds().stdout;
    let gpu = plan.lines().find_map(|line| line.strip_prefix("gpu ")?.split_whitespace().next());
    let debug = |user: &crate::OtherUser, options: &str| -> Command {
        let arguments = format!(
            "debug --gpu {} {options} --ex 'break reverse_bits' --ex run ./bitreverse",
            gpu.unwrap()
        );
        let mut command = workspace.boxed(&arguments);
        run_as(command.env("HOME", &user.home), Vec::new(), Some(user.identity.clone()));
        command
    };
    let mut holder = Terminal::start(&mut debug(&first, "--name first --ex 'set pagination off'"));
    holder.shows("hit Breakpoint").shows(PROMPT);

    let name = format!("held by {} (session first", first.identity.uid);
    debug(&second, "--batch").run().exits(125).says(&name);
    debug(&second, "--batch --share").succeeds().prints("hit Breakpoint");
    holder.enter("cuda thread 5").enter("next").enter("print byte").shows(" = 5");

    let waiter = debug(&second, "--batch --wait").start();
    eventually("it waits", || workspace.cudabox("ps").succeeds().stdout.contains("waiting"));
    holder.child.kill().unwrap();
    Ended::of(waiter).exits(0).prints("hit Breakpoint").never_shows("busy");
    Ok(())
}

fn eight_debuggers_stop_in_their_kernels_at_once(workspace: &Workspace) -> Ready {
    workspace.build("bitreverse")?;
    let debug =
        "debug --share --ex 'set pagination off' --ex 'tbreak reverse_bits' --ex run ./bitreverse";
    let mut terminals = [(); 8].map(|()| Terminal::start(&mut workspace.boxed(debug)));
    for terminal in &mut terminals {
        terminal.shows("Switching focus to CUDA kernel").shows(PROMPT);
    }
    for terminal in &mut terminals {
        terminal.enter("cuda thread 5").enter("next").enter("print byte").shows(" = 5");
        terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));
    }
    Ok(())
}

fn two_profilers_take_turns(workspace: &Workspace) -> Ready {
    which::which("ncu").map_err(|_| "needs ncu on PATH")?;
    workspace.build("launch_loop")?;
    let profile = "ncu --launch-count 20 ./launch_loop";
    let boxed = |form| workspace.boxed(&format!("run --share --tmp {form} {profile}"));
    if workspace.shell(profile).run().stdout.contains("ERR_NVGPUCTRPERM") {
        return Err("this user may not read the GPU's counters".into());
    }
    let private = if workspace.runtime == "landlock" { "host" } else { "private" };
    for pair in [
        [boxed(private), boxed(private)],
        [boxed(private), workspace.shell(profile)],
        [boxed("host"), boxed(private)],
    ] {
        for profiler in pair.map(|mut command| command.start()) {
            Ended::of(profiler)
                .exits(0)
                .prints("correct")
                .never_shows("==ERROR==")
                .never_shows("kept");
        }
    }
    Ok(())
}

fn an_inner_launch_uses_the_outer_gpu(workspace: &Workspace) -> Ready {
    workspace.build("launch_loop")?;
    let inner = "./cudabox check ./launch_loop && ./cudabox debug --batch --ex 'break finish' --ex run ./launch_loop";
    let ended = workspace.boxed("run sh -c").arg(inner).succeeds();
    ended.prints("correct").says("0 errors").prints("Switching focus to CUDA kernel");
    Ok(())
}
