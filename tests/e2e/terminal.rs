//! Real cuda-gdb and a real shell, typed at through a pty.

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::tcgetpgrp;

use crate::lab::SAMPLES;
use crate::lab::confined::in_container;
use crate::lab::user::User;
use crate::support::eventually;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal, resize};
use crate::tests;

tests! {
    WITH_NAMESPACES: [
        the_box_has_a_pty_of_its_own_that_follows_resizing,
    ],
    EVERYWHERE: [
        the_debuggers_keys_work,
        the_debugger_has_colours_and_a_tui,
        ctrl_z_suspends_the_session,
        modes_are_restored_however_cudabox_ends,
        a_closed_terminal_ends_the_session,
        a_job_under_nohup_outlives_its_terminal,
    ],
    ONCE: [
        a_debugger_in_a_pipeline_is_killed_after_a_hang_up,
        an_example_reaches_a_prompt,
        a_background_job_runs_and_can_be_brought_to_the_foreground,
        a_disowned_job_outlives_its_terminal,
        a_pipeline_keeps_its_keyboard,
        the_debugger_can_be_logged_with_tee,
        a_long_paste_arrives_whole,
        ctrl_c_ends_the_callers_loop_unless_the_command_survives,
        overlapping_launches_restore_the_terminal,
    ],
}

const CTRL_P: &str = "\x10";
pub const CTRL_Z: &str = "\x1a";
pub const SHELL_PROMPT: &str = "ready> ";

const SPINNER: &str = r#"#include <stdio.h>
    #include <unistd.h>
    int answer = 42;
    int main(void) {
        puts("spin" "ning");
        for (;;) usleep(1000);
    }"#;

pub fn interactive_shell(user: &User) -> Terminal {
    let mut bash = user.command("bash");
    let mut terminal = Terminal::start(bash.args(["--norc", "-i"]).env("PS1", SHELL_PROMPT));
    terminal.shows(SHELL_PROMPT);
    terminal
}

/// Waits until the job has the terminal. The shell would read any key that is typed before that.
pub fn bring_to_foreground(terminal: &mut Terminal) -> &mut Terminal {
    let shell = Pid::from_child(&terminal.enter("fg").child);
    eventually("the job has the terminal", || tcgetpgrp(&terminal.master) != Ok(shell));
    terminal
}

fn the_debuggers_keys_work(user: User) {
    user.compile("app", SPINNER, &[]);
    let mut terminal = Terminal::start(&mut user.boxed("debug ./app"));
    let start = terminal.shows(PROMPT).enter("run").until("spinning");
    assert_eq!(start.contains("randomization"), in_container(), "{start}");
    terminal.press(CTRL_C).shows("received signal SIGINT").shows(PROMPT);
    terminal.press("half a comm").shows("comm").press(CTRL_C).shows("Quit").shows(PROMPT);
    terminal.enter("print answer++").shows(" = 42").shows(PROMPT);
    terminal.enter(CTRL_P).shows(" = 43").shows(PROMPT);
    terminal.enter("quit 3").shows("(y or n)").enter("y").ends_with(Some(3));
    user.has_nothing_running();
}

fn the_debugger_has_colours_and_a_tui(user: User) {
    user.compile("app", SPINNER, &[]);
    let mut terminal = Terminal::start(&mut user.boxed("debug ./app"));
    terminal.shows(PROMPT).enter("break main").shows("\x1b[32m").shows(PROMPT);
    terminal.enter("quit").ends_with(Some(0));

    let alternate_screen = "\x1b[?1049h";
    for series in [12, 13] {
        let debug = format!("debug --toolchain {series} --tui --ex 'list main' ./app");
        let mut terminal = Terminal::start(&mut user.boxed(&debug));
        terminal.shows(alternate_screen).shows("usleep").enter("quit").ends_with(Some(0));
    }
}

fn ctrl_z_suspends_the_session(user: User) {
    user.compile("app", SPINNER, &[]);
    let mut terminal = interactive_shell(&user);
    terminal.enter(&format!("cudabox debug --runtime {} ./app", user.runtime.name()));
    terminal.shows(PROMPT).enter("run").shows("spinning");
    // As with bare cuda-gdb, the first one stops the program and the second the debugger.
    terminal.press(CTRL_Z).shows("received signal SIGTSTP").shows(PROMPT);
    terminal.press(CTRL_Z).shows("Stopped").shows(SHELL_PROMPT);
    terminal.enter("echo $((6 * 7))").shows("42").shows(SHELL_PROMPT);
    bring_to_foreground(&mut terminal).enter("print answer").shows(" = 42").shows(PROMPT);
    terminal.enter("quit").shows("(y or n)").enter("y").shows(SHELL_PROMPT);
    terminal.enter("exit").ends_with(Some(0));
}

fn the_box_has_a_pty_of_its_own_that_follows_resizing(user: User) {
    let script = "ls /dev/pts | wc -l; tty; trap 'stty size; exit' WINCH; stty size </dev/tty; \
                  while sleep 0.05; do :; done";
    let mut terminal = Terminal::start(&mut user.script("--quiet", script));
    assert_eq!(terminal.until("24 80"), "2\r\n/dev/pts/0\r\n");
    resize(&terminal.master, 132, 50);
    terminal.shows("50 132").ends_with(Some(0));
}

fn modes_are_restored_however_cudabox_ends(user: User) {
    for (signal, status) in
        [(Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::KILL, None)]
    {
        let mut terminal =
            Terminal::start(&mut user.script("", "stty raw -echo; echo up; sleep 600"));
        terminal.shows("up\n");
        kill_process(Pid::from_child(&terminal.child), signal).unwrap();
        terminal.ends_with(status);
    }
}

fn a_closed_terminal_ends_the_session(user: User) {
    user.compile("app", SPINNER, &[]);
    let mut terminal = Terminal::start(&mut user.boxed("debug --ex run ./app"));
    terminal.shows("spinning");
    drop(terminal);
    user.has_nothing_running();
}

/// The script stands for a cuda-gdb that does not react to SIGHUP.
fn a_debugger_in_a_pipeline_is_killed_after_a_hang_up(user: User) {
    let toolkit = crate::toolchain::fake_toolkit(&user, "cuda", "13.0");
    let debugger = format!("{toolkit}/bin/cuda-gdb");
    let stubborn = std::fs::read_to_string(&debugger).unwrap()
        + "\ntest $1 = --version || { trap '' HUP; touch ready; sleep 600; }";
    user.executable(debugger, stubborn);
    let mut terminal = interactive_shell(&user);
    terminal.enter(&format!("cudabox debug --toolchain {toolkit} --batch true | cat"));
    eventually("the debugger has started", || user.home.join("ready").exists());
    terminal.hang_up();
    user.has_nothing_running();
}

/// It sleeps for longer than a debugger may run without its terminal.
fn a_job_under_nohup_outlives_its_terminal(user: User) {
    let mut terminal = interactive_shell(&user);
    let job = "nohup sh -c 'touch ready; sleep 11; touch done'";
    terminal.enter(&format!("cudabox run --runtime {} {job}", user.runtime.name()));
    eventually("the job has started", || user.home.join("ready").exists());
    terminal.hang_up();
    eventually("the job has finished", || user.home.join("done").exists());
    user.has_nothing_running();
}

fn an_example_reaches_a_prompt(user: User) {
    let mut terminal = Terminal::start(&mut user.boxed(&format!("debug {SAMPLES}/bitreverse.cu")));
    terminal.shows(PROMPT).enter("break main").enter("run").shows("Breakpoint 1, ").shows(PROMPT);
    terminal.enter("print reverse_on_host(5)").shows(" = 160").shows(PROMPT);
    terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));
}

fn a_background_job_runs_and_can_be_brought_to_the_foreground(user: User) {
    let mut terminal = interactive_shell(&user);
    terminal.enter("cudabox run sh -c 'echo up$((1+1)); read word; echo got-$word' &").shows("up2");
    terminal.enter("jobs").shows("Running").shows(SHELL_PROMPT);
    bring_to_foreground(&mut terminal).enter("it").shows("got-it").shows(SHELL_PROMPT);
    terminal.enter("exit").ends_with(Some(0));
}

fn a_disowned_job_outlives_its_terminal(user: User) {
    let mut terminal = interactive_shell(&user);
    let job = "echo up$((1+1)); until test -e go; do sleep 0.05; done; sleep 0.3; echo out; touch finished";
    terminal.enter(&format!("cudabox run sh -c '{job}' & disown")).shows("up2");
    terminal.enter("exit").child.wait().unwrap();
    drop(terminal);
    user.file("go", "");
    user.has_no_process_left();
    assert!(user.home.join("finished").exists());
}

fn a_pipeline_keeps_its_keyboard(user: User) {
    let mut terminal = interactive_shell(&user);
    let pager = "{ read first; echo $first$((1+1)); read key </dev/tty; echo got-$key; cat; }";
    terminal.enter(&format!("cudabox run sh -c 'echo up; exec sleep 600' | {pager}")).shows("up2");
    terminal.enter("q").shows("got-q").press(CTRL_Z).shows("Stopped").shows(SHELL_PROMPT);
    bring_to_foreground(&mut terminal)
        .press(CTRL_C)
        .shows(SHELL_PROMPT)
        .enter("exit 0")
        .ends_with(Some(0));
    user.has_nothing_running();
}

fn the_debugger_can_be_logged_with_tee(user: User) {
    user.compile("app", &SPINNER.replace("for (;;)", "fflush(stdout); for (;;)"), &[]);
    let mut terminal = interactive_shell(&user);
    terminal.enter("cudabox debug --ex run ./app | tee log").shows("spinning");
    terminal.press(CTRL_C).shows("received signal SIGINT").shows(PROMPT);
    terminal.enter("print answer").shows(" = 42\r\n");
    terminal.enter("quit").shows("(y or n)").enter("y").shows(SHELL_PROMPT);
    terminal.enter("grep -q '= 42' log; exit").ends_with(Some(0));
}

fn a_long_paste_arrives_whole(user: User) {
    let script = "stty raw -echo; echo up; sleep 0.3; head -c 200000 | wc -c";
    let mut terminal = Terminal::start(&mut user.script("", script));
    terminal.shows("up\n").press(&"x".repeat(200_000)).shows("200000").ends_with(Some(0));
}

fn ctrl_c_ends_the_callers_loop_unless_the_command_survives(user: User) {
    let looping = |script: &str, input: &str| {
        let body = format!("cudabox run sh -c '{script}' {input}; echo status $?");
        let mut bash = user.command("bash");
        let mut terminal =
            Terminal::start(bash.arg("-c").arg(format!("for i in 1 2; do {body}; done")));
        terminal.shows("up\r\n").press(CTRL_C);
        terminal
    };
    for input in ["", "</dev/null"] {
        looping("echo up; exec sleep 600", input).ends_with(None);
        let mut survivor =
            looping("trap \"exit 130\" INT; echo up; while sleep .05; do :; done", input);
        survivor
            .shows("status 130")
            .shows("up\r\n")
            .press(CTRL_C)
            .shows("status 130")
            .ends_with(Some(0));
    }
    let mut leader = Terminal::start(&mut user.script("", "echo up; exec sleep 600"));
    leader.shows("up\r\n").press(CTRL_C).ends_with(Some(130));
    user.has_nothing_running();
}

fn overlapping_launches_restore_the_terminal(user: User) {
    let script = "mkfifo up second first; \
        { cudabox run sh -c ': >up; : <second' </dev/tty; : >first; } & \
        : <up; cudabox run sh -c ': >second; : <first'; wait";
    Terminal::start(&mut user.shell(script)).ends_with(Some(0));
}
