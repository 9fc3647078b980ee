//! `--detach`, `send`, `resume` and `logs`, on host code.

use std::fs;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::gpus::states;
use crate::lab::images;
use crate::lab::user::{PATH, User, entries};
use crate::leases::sessions;
use crate::streams::RunningBox;
use crate::support::run::{Ended, Run};
use crate::support::terminal::{CTRL_C, PROMPT, Terminal, resize};
use crate::support::{Ready, eventually, needs_root};
use crate::tests;

tests! {
    EVERYWHERE: [
        commands_are_sent_one_at_a_time,
        a_terminal_comes_and_goes,
        nothing_is_left_after_any_part_is_killed,
        an_attached_job_goes_on_after_an_idle_session,
    ],
    ENGINES: [it_works_in_an_image],
    ONCE: [
        json_has_the_state_and_the_frame,
        a_running_program_times_out_and_is_interrupted,
        a_command_arrives_as_it_was_written,
        a_program_that_changes_its_terminal_or_dies_is_followed,
        two_senders_never_mix,
        long_output_is_cut_and_the_log_is_bounded,
        stop_waits_for_a_slow_detach,
        a_dump_is_opened,
        a_failed_start_is_reported_to_the_caller,
        the_policy_caps_the_idle_time,
        another_user_cannot_reach_it,
        a_cut_connection_loses_no_stop,
    ],
}

const DETACH_KEY: &str = "\x1c";

/// With an argument, it never ends.
const PROGRAM: &str = "#include <stdio.h>
#include <unistd.h>
int twice(int number) {
    return 2 * number;
}
int main(int count, char **words) {
    for (int number = 0; number < 3; number++) printf(\"got %d\\n\", twice(number));
    while (count > 1) usleep(1000);
    return 3;
}";

/// Starts the session `mm`.
fn detach(user: &User, rest: &str) {
    user.compile("app", PROGRAM, &[]);
    assert_eq!(user.boxed(&format!("debug --detach --name mm {rest}")).succeeds().stdout, "mm\n");
}

fn send(user: &User, rest: &str) -> Ended {
    user.cudabox(&format!("send mm {rest}")).run()
}

fn report(user: &User, rest: &str) -> Value {
    serde_json::from_str(&send(user, &format!("--json {rest}")).stdout).unwrap()
}

fn commands_are_sent_one_at_a_time(user: User) {
    detach(&user, "./app");
    assert_eq!(sessions(&user)[0]["state"], "detached");
    user.cudabox("ps").succeeds().prints("detached, idle ");
    assert_eq!(states(&user)[1], "leased");
    let ended = send(&user, "'break twice if number == 1' run 'info args'").exits(0);
    ended.prints("got 0\n").prints("4\t    return 2 * number;\nnumber = 1\n").never_shows(PROMPT);
    assert_eq!(send(&user, "'print number'").exits(0).stdout, "$1 = 1\n");
    let ended = send(&user, "'print 5' 'print absent' 'print 6'").exits(1).never_shows("= 6");
    ended.prints("No symbol \"absent\"").says("command 2 failed").says("1 command did not run");
    send(&user, "run continue").exits(0).prints("got 2\n").prints("exited with code 03");
    send(&user, "quit").exits(0);
    assert_eq!(states(&user)[1], "free");
    let log = user.cudabox("logs mm").succeeds().prints("(cuda-gdb) print number\n$1 = 1\n");
    log.prints("session mm ended with status 0").never_shows("cudabox-send").never_shows("\x1b");
    send(&user, "next").exits(125).says("session mm ended with status 0").says("cudabox logs mm");
    user.has_nothing_running();
}

fn json_has_the_state_and_the_frame(user: User) {
    detach(&user, "./app");
    let summary = |rest: &str| {
        let it = report(&user, rest);
        json!([it["state"], it["reason"], it["frame"]["line"], it["exit_code"], it["error"]])
    };
    assert_eq!(summary(""), json!(["exited", "not-started", null, null, null]));
    let stop = report(&user, "'tbreak main' 'break twice' run continue");
    let file = user.home.join("program.c");
    let frame =
        json!({"function": "twice", "file": file, "line": 4, "source": "    return 2 * number;"});
    assert_eq!(
        (&stop["frame"], &stop["breakpoint"], &stop["focus"]),
        (&frame, &json!(2), &json!(null))
    );
    assert!(stop["output"].as_str().unwrap().contains("Breakpoint 2, twice (number=0)"));
    assert_eq!(summary("up"), json!(["stopped", "breakpoint", 7, null, null]));
    assert_eq!(summary("delete 'print twice(1)' nonsense")[4], "command 3 failed");
    assert_eq!(summary("delete run"), json!(["exited", "exit", null, 3, null]));
    assert_eq!(summary("start next"), json!(["stopped", "command", 8, null, null]));
    assert_eq!(summary("kill"), json!(["exited", "killed-or-detached", null, null, null]));
    user.cudabox("stop mm").succeeds();
}

fn a_running_program_times_out_and_is_interrupted(user: User) {
    detach(&user, "--ex run ./app forever");
    let ended = send(&user, "--timeout 2 'print 1'").exits(124).prints("got 2");
    ended.says("the program is still running after 2 s").says("1 command did not run");
    assert_eq!(report(&user, "--timeout 0.1")["state"], "running");
    assert_eq!(sessions(&user)[0]["idle_seconds"], 0);
    let waiter = user.cudabox("send mm --json").start();
    assert_eq!(report(&user, "--interrupt bt")["signal"], "SIGINT");
    Ended::of(waiter).exits(0).prints("\"stopped\"");
    assert_eq!(send(&user, "--interrupt 'print 2'").exits(0).stdout, "$1 = 2\n");

    assert_eq!(report(&user, "'continue &'")["state"], "running");
    assert_eq!(report(&user, "--interrupt")["state"], "stopped");
    send(&user, "--timeout 0.5 'shell sleep 600'").exits(124).says("cuda-gdb is still busy");
    send(&user, "--interrupt 'print 3'").exits(0).prints("$2 = 3");
    user.cudabox("stop mm").succeeds();
    user.has_nothing_running();
}

fn a_command_arrives_as_it_was_written(user: User) {
    detach(&user, "./app");
    let long = "é\t!\x03\x04\"x\" ".repeat(2000);
    let mut command = user.cudabox("send mm");
    command.arg(format!("python print(len('{long}'))")).arg("define both\nprint 1\nprint 2\nend");
    assert_eq!(command.arg("both").succeeds().stdout, "18000\n$1 = 1\n$2 = 2\n");
    user.cudabox("stop mm").succeeds();
}

fn a_program_that_changes_its_terminal_or_dies_is_followed(user: User) {
    user.file("script", "trap '' HUP; (sleep 1; echo late; touch printed) & exit 0");
    detach(&user, "--ex 'set style enabled on' sh script");
    send(&user, "run").exits(0).never_shows("\x1b");
    eventually("the child has printed", || user.home.join("printed").exists());
    assert_eq!(send(&user, "'print 1'").stdout, "late\n$1 = 1\n");

    user.file("script", "stty raw; touch raw; while :; do :; done");
    send(&user, "--timeout 0.1 run").exits(124);
    eventually("the terminal is raw", || user.home.join("raw").exists());
    assert_eq!(report(&user, "--interrupt")["signal"], "SIGINT");
    let killed = report(&user, "'signal SIGKILL'");
    assert_eq!(
        json!([killed["state"], killed["reason"], killed["signal"]]),
        json!(["exited", "signal", "SIGKILL"])
    );
    send(&user, "quit next").exits(125);
    assert_eq!(report(&user, "next")["error"], "session mm ended with status 0");
}

fn two_senders_never_mix(user: User) {
    detach(&user, "./app");
    let senders = ["a", "b", "c", "d"].map(|word| {
        let commands = format!("'echo {word}' 'shell sleep 0.05' 'echo {word}'");
        (word, user.cudabox(&format!("send mm {commands}")).start())
    });
    for (word, sender) in senders {
        assert_eq!(Ended::of(sender).exits(0).stdout, word.repeat(2));
    }
    user.cudabox("stop mm").succeeds();
}

fn long_output_is_cut_and_the_log_is_bounded(user: User) {
    detach(&user, "sh -c 'echo first; yes $(printf %0999d 0) | head -n 30000; echo last'");
    let report = report(&user, "--timeout 100 run");
    let output = report["output"].as_str().unwrap();
    assert!(output.len() < 17_000 && report["omitted_bytes"].as_u64() > Some(29_000_000));
    assert!(["first\n", "`cudabox logs mm`", "last\n"].iter().all(|part| output.contains(part)));
    let log = user.cudabox("logs mm").succeeds().stdout;
    assert!(log.len() < 17 << 20 && log.starts_with("[earlier output") && log.contains("last\n"));
    user.cudabox("stop mm").succeeds();
    user.has_nothing_running();
    user.cudabox("clean --kept").env("XDG_CACHE_HOME", user.home.join("cache")).succeeds();
    assert!(entries(user.store().join("detached")).is_empty());
}

fn a_terminal_comes_and_goes(user: User) {
    detach(&user, "--break twice ./app forever");
    send(&user, "").exits(0).prints("Breakpoint 1, twice");
    let resume = || {
        let mut terminal = Terminal::start(&mut user.cudabox("resume mm"));
        terminal.shows("detaches again").shows(PROMPT);
        terminal
    };
    let mut first = resume();
    first.enter("print 6 * 7").shows("= 42").shows(PROMPT);
    resize(&first.master, 132, 50);
    first.enter("shell until stty size | grep 132; do :; done").shows("50 132").shows(PROMPT);
    first.press("print left over").shows("left over").press(DETACH_KEY).ends_with(Some(0));
    assert_eq!(send(&user, "'print number'").exits(0).stdout, "$2 = 0\n");

    let mut second = resume();
    second.press("\x10\x10\r").shows("$3 = 42").shows(PROMPT);
    let mut third = resume();
    second.shows("another terminal has resumed mm").ends_with(Some(0));
    third.enter("delete 1").enter("continue").shows("got 2");
    third.hang_up();
    assert_eq!(report(&user, "--timeout 0.5")["state"], "running");

    let mut last = Terminal::start(&mut user.cudabox("resume mm"));
    last.shows("got 2").shows("\n");
    eventually("the terminal is raw", || last.is_raw());
    last.press(CTRL_C).shows("SIGINT").shows(PROMPT);
    last.enter("quit 7").shows("(y or n)").enter("y").ends_with(Some(7));
    user.has_nothing_running();
}

fn nothing_is_left_after_any_part_is_killed(user: User) {
    for (name, index) in [("cudabox", 0), ("cudabox", 1), ("init", 0), ("cuda-gdb", 0)] {
        detach(&user, "--break twice ./app");
        send(&user, "").exits(0);
        let mut pids = user.pids_named(name);
        pids.sort_by_key(|pid| pid.as_raw_pid());
        kill_process(pids[index], Signal::KILL).unwrap();
        user.has_nothing_running();
        assert_eq!((&*states(&user)[1], sessions(&user).len()), ("free", 0));
        user.cudabox("logs mm").succeeds().prints("Breakpoint 1").prints("cudabox: session mm");
    }
}

/// Starts a job that ends once it is released, and attaches the session `mm` to it.
fn attach_to_job(user: &User) -> RunningBox {
    let source = "#include <unistd.h>\nint end(void) { return 0; }
        int main(void) { char byte; return write(1, \"+\", 1) != 1 || read(0, &byte, 1) || end(); }";
    user.compile("job", source, &[]);
    let running = RunningBox::of(&mut user.boxed("run --toolchain 12 --name job ./job"));
    user.cudabox("attach --detach --name mm job").succeeds().prints("mm\n");
    running
}

fn stop_waits_for_a_slow_detach(user: User) {
    let running = attach_to_job(&user);
    user.file("slow", "touch busy; sleep 5");
    send(&user, "--timeout 1 'shell sh slow'").exits(124);
    eventually("cuda-gdb is busy", || user.home.join("busy").exists());
    user.cudabox("stop mm").succeeds();
    assert_eq!(user.pids_named("cuda-gdb"), []);
    user.cudabox("logs mm").succeeds().prints("session mm was stopped");
    running.release().exits(0);
}

fn an_attached_job_goes_on_after_an_idle_session(user: User) {
    let running = attach_to_job(&user);
    send(&user, "'break end' bt").exits(0).prints("in main");
    send(&user, "--timeout 0.2 continue").exits(124);
    send(&user, "--interrupt").exits(0);
    user.cudabox("stop mm").succeeds();

    user.configure("idle_timeout: 3s");
    user.cudabox("attach --detach --name mm job --ex 'break end'").succeeds();
    eventually("the idle session ends", || {
        user.cudabox("logs mm").succeeds().stdout.contains("ended after 3 s with no command")
    });
    running.release().exits(0);
    user.has_nothing_running();
}

fn it_works_in_an_image(user: User) -> Ready {
    images::ready()?;
    user.compile("project/app", PROGRAM, &[]);
    let mut debug =
        user.boxed(&format!("debug --detach --name mm --image {} ./app", user.logs_in()));
    debug.current_dir(user.home.join("project")).succeeds();
    send(&user, "'break twice' run 'print number' quit").exits(0).prints("$1 = 0");
    user.has_nothing_running();
    Ok(())
}

fn a_dump_is_opened(user: User) {
    user.file("dump", crate::crashes::recorded());
    user.cudabox("core --detach --name mm dump").succeeds().says("illegal memory access");
    let report = report(&user, "'cuda thread 3'");
    assert_eq!(report["focus"], json!({"kernel": 0, "block": [0, 0, 0], "thread": [3, 0, 0]}));
    assert_eq!(report["state"], "stopped");
    send(&user, "quit").exits(0);
}

fn a_failed_start_is_reported_to_the_caller(user: User) {
    let fails = |rest: &str| user.boxed(&format!("debug --detach {rest}")).run();
    let ended = fails("./absent").exits(127).says("error: ").never_shows("\r").never_shows("\x1b");
    assert_eq!(ended.stdout, "");
    fails("--ex quit true").exits(125).says("before it showed a prompt");
    let toolkit = user.home.join("cuda");
    let without_scripts = "#!/bin/sh\nCUDABOX_SCRIPTS= exec DEBUGGER \"$@\"";
    user.executable(
        "cuda/bin/cuda-gdb",
        without_scripts.replace("DEBUGGER", user.debugger().to_str().unwrap()),
    );
    let ended = fails(&format!("--toolchain {} true", toolkit.display())).exits(125);
    ended.says("--detach needs cuda-gdb 11.8 or later, with Python\nhint: ");
    detach(&user, "./app");
    fails("--name mm true").exits(125).says("already have a session named mm");
    user.cudabox("resume mm").run().exits(125).says("needs a terminal");
    user.cudabox("stop mm").succeeds();
    let running = RunningBox::of(&mut user.script("--name mm", "printf +; cat"));
    send(&user, "next").exits(125).says("not a detached one");
    running.release();
    user.has_nothing_running();
}

fn the_policy_caps_the_idle_time(mut user: User) -> Ready {
    needs_root("to make /etc/cudabox")?;
    user.covers("/etc/cudabox", &[("config.yaml", "policy: {max_idle_timeout: 2s}")]);
    user.configure("idle_timeout: forever");
    detach(&user, "--ex run ./app forever");
    send(&user, "--timeout 0.1").exits(124);
    std::thread::sleep(std::time::Duration::from_secs(3));
    send(&user, "--interrupt").exits(0);
    user.has_nothing_running();
    user.cudabox("logs mm").succeeds().prints("ended after 2 s with no command");
    Ok(())
}

fn another_user_cannot_reach_it(user: User) -> Ready {
    needs_root("to be two users")?;
    let (other, name) = (user.colleague(), format!("private{}", user.number));
    user.boxed(&format!("debug --detach --name {name} true")).succeeds();
    for verb in ["send", "resume", "logs"] {
        other.cudabox(&format!("{verb} {name}")).run().exits(125).says("belongs to");
    }
    other.cudabox("ps").succeeds().prints("detached, idle");
    let directory = entries(user.store().join("detached")).remove(0);
    assert!(!fs::read(directory.join("log")).unwrap().is_empty());
    other.command("cat").arg(directory.join("log")).run().exits(1).says("Permission denied");
    user.cudabox(&format!("stop {name}")).succeeds();
    Ok(())
}

fn a_cut_connection_loses_no_stop(user: User) -> Ready {
    let _sshd = crate::remote::connect(&user, &user, PATH)?;
    user.configure("host: server");
    detach(&user, "./app");
    let mut terminal = Terminal::start(&mut user.cudabox("resume mm"));
    terminal.shows(PROMPT).enter("break twice if number == 2").enter("run").shows("number=2");
    terminal.shows(PROMPT);
    // One `ssh` may end by itself when the other is killed.
    user.pids_named("ssh").into_iter().for_each(|ssh| _ = kill_process(ssh, Signal::KILL));
    terminal.shows("connection to server was lost");

    let mut terminal = Terminal::start(&mut user.cudabox("resume mm"));
    terminal.shows(PROMPT).enter("frame").shows("#0  ").shows("=2)").shows(PROMPT);
    terminal.press(DETACH_KEY).ends_with(Some(0));
    send(&user, "'print number' quit").exits(0).prints("= 2");
    user.cudabox("logs mm").succeeds().prints("ended with status 0");
    user.has_nothing_running();
    Ok(())
}
