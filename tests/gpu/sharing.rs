//! Two users at one real GPU, and a debugger that joins a running kernel.

use std::io::Read;
use std::process::Command;

use crate::support::namespace::arrange;
use crate::support::run::{Ended, Run};
use crate::support::terminal::{PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::{Bench, Test};

pub const TESTS: &[Test] = &[
    ("two_users_queue_and_share", two_users_queue_and_share),
    ("attach_stops_an_endless_kernel", attach_stops_an_endless_kernel),
];

fn two_users_queue_and_share(bench: &Bench) -> Ready {
    let [first, second] = [bench.stranger(1)?, bench.stranger(2)?];
    bench.build("bitreverse")?;
    let plan = bench.boxed("run --dry-run true").succeeds().stdout;
    let gpu = plan.lines().find_map(|line| line.strip_prefix("gpu ")?.split_whitespace().next());
    let debug = |user: &crate::Stranger, options: &str| -> Command {
        let words = format!(
            "debug --gpu {} {options} --ex 'break reverse_bits' --ex run ./bitreverse",
            gpu.unwrap()
        );
        let mut command = bench.boxed(&words);
        arrange(command.env("HOME", &user.home), Vec::new(), Some(user.identity.clone()));
        command
    };
    let mut holder = Terminal::start(&mut debug(&first, "--name first --ex 'set pagination off'"));
    holder.shows("hit Breakpoint").shows(PROMPT);

    let name = format!("held by {} (session first", first.identity.uid);
    debug(&second, "--batch").run().exits(125).says(&name);
    debug(&second, "--batch --share").succeeds().prints("hit Breakpoint");
    holder.enter("cuda thread 5").enter("next").enter("print byte").shows(" = 5");

    let waiter = debug(&second, "--batch --wait").start();
    eventually("it waits", || bench.cudabox("ps").succeeds().stdout.contains("waiting"));
    holder.child.kill().unwrap();
    Ended::of(waiter).exits(0).prints("hit Breakpoint").never_shows("busy");
    Ok(())
}

fn attach_stops_an_endless_kernel(bench: &Bench) -> Ready {
    bench.build("endless")?;
    let name = format!("endless-{}", std::process::id());
    let mut session = bench.boxed(&format!("run --name {name} ./endless")).start();
    session.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let ended = bench.cudabox(&format!("attach --batch --ex 'print left % 2' {name}")).run();
    bench.cudabox(&format!("stop {name}")).succeeds();
    ended.prints("count_down").prints("$1 = 1");
    Ended::of(session).exits(143).never_shows("kept");
    Ok(())
}
