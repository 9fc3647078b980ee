//! `exec`, `attach` and `stop`, which act on a running session.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;

use crate::gpus::states;
use crate::lab::user::{User, entries};
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::support::{Ready, eventually};
use crate::{needs_root, tests};

tests! {
    WITH_NAMESPACES: [exec_joins_the_box],
    EVERYWHERE: [
        exec_opens_a_second_terminal,
        attach_finds_the_process_on_the_gpu,
        a_job_survives_the_end_of_its_debugger,
        stop_lets_the_debugger_detach_first,
        the_debugger_ends_with_the_session,
        stop_ends_even_a_suspended_session,
        another_users_session_is_refused,
    ],
    ONCE: [
        attach_picks_one_rank_of_several,
        attach_picks_the_rank_and_not_its_workers,
        attach_says_what_forbids_it,
        stop_ends_a_box_that_has_reached_its_process_limit,
        a_session_of_another_release_is_named_and_can_be_stopped,
    ],
    BWRAP: [attach_reads_a_program_that_only_the_box_has],
}

/// Opens the GPU as CUDA would, and spins. With an argument it refuses to be traced.
/// With `FORKS` set it forks two workers, as a data loader does.
const WORKER: &str = r#"#include <fcntl.h>
    #include <stdlib.h>
    #include <sys/prctl.h>
    #include <unistd.h>
    int rank = -1;
    int main(int count, char **argv) {
        if (getenv("RANK")) rank = atoi(getenv("RANK"));
        open("/dev/nvidia-uvm", O_RDWR);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        prctl(PR_SET_DUMPABLE, count == 1);
        if (getenv("FORKS") && (fork() == 0 || fork() == 0)) {
            rank = -2;
            for (;;) pause();
        }
        write(1, "+", 1);
        for (;;) usleep(1000);
    }"#;

/// Calls `tick` until the file `stop` exists. It then calls `finish`, as it also does on SIGTERM.
const TICKER: &str = r#"#include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    void tick(void) { usleep(1000); }
    void finish(int signal) { puts("finished"); exit(0); }
    int main(void) {
        signal(SIGTERM, finish);
        write(1, "+", 1);
        while (unlink("stop") != 0) tick();
        finish(0);
    }"#;

fn exec_joins_the_box(user: User) {
    let script = "echo inside >/tmp/note; printf +; read line; rm /tmp/note";
    let running =
        RunningBox::of(&mut user.script("--name work --env LEVEL=3 --network none", script));
    let script = "cat /tmp/note -; ls /dev/nvidia[0-9]; echo $LEVEL $PWD; (sleep 600 &); exit 9";
    let mut exec = user.cudabox("exec wo sh -c");
    let ended = exec.arg(script).current_dir("/").feed(b"piped\n".into()).exits(9);
    assert_eq!(ended.stdout, format!("inside\npiped\n/dev/nvidia0\n3 {}\n", user.home.display()));
    assert!(user.pids_named("sleep").is_empty());
    user.cudabox("attach work").run().exits(125).says("it has not started CUDA");
    user.cudabox("stop wo").run().exits(125).says("no session named wo");
    user.cudabox("exec work no-such-program").run().exits(127);
    user.cudabox("exec play true").run().exits(125).says("your sessions are work");

    let client = RunningBox::of(user.cudabox("exec work sh -c").arg("printf +; sleep 600"));
    running.release().exits(0);
    client.ends().exits(125).says("the session has ended");
    user.has_nothing_running();
}

fn exec_opens_a_second_terminal(user: User) {
    let mut first =
        Terminal::start(&mut user.script("--name work", "tty; read line; echo got-$line"));
    first.shows("/dev/pts/");
    let mut second = Terminal::start(user.cudabox("exec work").env("SHELL", "/bin/false"));
    second
        .shows("$ ")
        .enter("sh -c 'tty; exec sleep 600'")
        .shows("/dev/pts/")
        .press(CTRL_C)
        .shows("$ ");
    second.enter("exit 4").ends_with(Some(4));
    first.enter("it").shows("got-it").ends_with(Some(0));
}

/// With 12.9, since 13.2 hangs on a process that has not really started CUDA.
fn attach_finds_the_process_on_the_gpu(user: User) {
    user.compile("worker", WORKER, &[]);
    let running = RunningBox::of(
        &mut user.script("--name work --toolchain 12", "sleep 600 & ./worker; echo"),
    );
    let mut terminal = Terminal::start(&mut user.cudabox("attach work"));
    terminal.shows("attaching to worker").shows(PROMPT).enter("print rank").shows(" = -1");
    user.cudabox("attach work").run().exits(125).says("a debugger is already attached");
    terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));

    let on_host = user.pids_named("worker")[0];
    user.cudabox(&format!("attach --batch --ex bt work {on_host}")).succeeds().prints("main (");
    running.signal(Signal::TERM);
    running.ends().exits(143);
}

fn attach_picks_one_rank_of_several(user: User) {
    user.compile("worker", WORKER, &[]);
    let script =
        "{ RANK=0 ./worker & RANK=1 ./worker & } | { head -c 2 >/dev/null; printf +; sleep 600; }";
    let running = RunningBox::of(&mut user.script("--name ranks --toolchain 12", script));
    user.cudabox("attach ranks")
        .run()
        .exits(125)
        .says("several processes")
        .says("rank 1  on a GPU");
    user.cudabox("attach ranks --rank 1 --batch --ex 'print rank'").succeeds().prints("$1 = 1");
    user.cudabox("attach ranks --rank 2").run().exits(125).says("no such process");
    running.signal(Signal::TERM);
    running.ends();
}

/// Changing Yama's setting would not help with this process.
fn attach_says_what_forbids_it(mut user: User) {
    user.compile("worker", WORKER, &[]);
    let running = RunningBox::of(&mut user.boxed("run --name work ./worker untraceable"));
    user.covers("/proc/sys/kernel", &[("yama/ptrace_scope", "1\n")]);
    let refusal = user.cudabox("attach work").run().exits(125).says("cannot attach to worker");
    refusal.says("does not allow debuggers").says("under `cudabox debug`").never_shows("Yama");
    running.signal(Signal::TERM);
    running.ends();
}

fn stop_ends_even_a_suspended_session(user: User) {
    let polite = "trap 'echo saved; exit 3' TERM; printf +; sleep 600 & wait";
    let running = RunningBox::of(&mut user.script("--name polite", polite));
    user.cudabox("stop polite").succeeds().says("stopped polite");
    running.ends().exits(3).prints("saved");

    let running =
        RunningBox::of(&mut user.script("--name stubborn", "trap '' TERM; printf +; sleep 600"));
    running.signal(Signal::STOP);
    user.cudabox("stop stubborn").succeeds();
    assert_eq!(states(&user)[1], "free");
    running.signal(Signal::CONT);
    running.ends().exits(137);
    user.has_nothing_running();
}

fn another_users_session_is_refused(user: User) -> Ready {
    needs_root("to be two users")?;
    let name = format!("private{}", user.number);
    let running = RunningBox::start(&user, &format!("--name {name}"), ":");
    let colleague = user.colleague();
    for verb in ["exec", "attach", "stop"] {
        let refusal = colleague.cudabox(&format!("{verb} {name}")).run().exits(125);
        refusal.says(&format!("belongs to {}", user.name));
    }
    colleague.command("ls").arg(user.store()).run().says("Permission denied");
    running.release().exits(0);
    Ok(())
}

/// Starts [`TICKER`], and a debugger that has set a breakpoint on `finish` and run `commands`.
fn debug_ticker(user: &User, commands: &[(&str, &str)]) -> (RunningBox, Terminal) {
    let job = RunningBox::of(&mut user.boxed("run --name job --toolchain 12 ./ticker"));
    let mut debugger = Terminal::start(&mut user.cudabox("attach job"));
    debugger.shows(PROMPT).enter("break finish").shows("Breakpoint 1").shows(PROMPT);
    for (command, answer) in commands {
        debugger.enter(command).shows(answer);
    }
    (job, debugger)
}

/// A breakpoint that was left behind would kill the job with SIGTRAP.
fn a_job_survives_the_end_of_its_debugger(user: User) {
    user.compile("ticker", TICKER, &[]);
    let running = [("continue", "Continuing")];
    let testing_a_condition = [("break tick if 0", PROMPT), ("continue", "Continuing")];
    for end_debugger in [Terminal::hang_up, Terminal::kill] {
        for commands in [&[][..], &running, &testing_a_condition] {
            let (job, debugger) = debug_ticker(&user, commands);
            end_debugger(debugger);
            eventually("the debugger has ended", || !user.processes().concat().contains("--pid="));
            fs::write(user.home.join("stop"), "").unwrap();
            job.ends().exits(0).prints("finished");
        }
    }
    user.has_nothing_running();
}

fn stop_lets_the_debugger_detach_first(user: User) {
    user.compile("ticker", TICKER, &[]);
    let (job, mut debugger) = debug_ticker(&user, &[("continue", "Continuing")]);
    user.cudabox("stop job").succeeds();
    job.ends().exits(0).prints("finished");
    debugger.ends();
    user.has_nothing_running();
}

/// It could otherwise run the program again, with no box and no lease.
fn the_debugger_ends_with_the_session(user: User) {
    user.compile("ticker", TICKER, &[]);
    let (job, mut debugger) = debug_ticker(&user, &[("detach", "Detaching from program")]);
    fs::write(user.home.join("stop"), "").unwrap();
    job.ends().exits(0);
    debugger.shows("the session has ended").ends_with(Some(125));
    user.has_nothing_running();
}

fn attach_picks_the_rank_and_not_its_workers(user: User) {
    user.compile("worker", WORKER, &[]);
    let ranks =
        "{ RANK=0 ./worker & RANK=1 ./worker & } | { head -c 2 >/dev/null; printf +; sleep 600; }";
    let running =
        RunningBox::of(&mut user.script("--name ranks --toolchain 12 --env FORKS=1", ranks));
    user.cudabox("attach ranks --rank 1 --batch --ex 'print rank'").succeeds().prints("$1 = 1");
    user.cudabox("stop ranks").succeeds();
    running.ends();
}

fn attach_reads_a_program_that_only_the_box_has(user: User) {
    user.compile("build/worker", WORKER, &[]);
    let mount = format!("--mount build:{}", user.directory("view").display());
    let running = RunningBox::of(
        &mut user.boxed(&format!("run --name job --toolchain 12 {mount} view/worker")),
    );
    user.cudabox("attach job --batch --ex 'print rank'").succeeds().prints("$1 = -1");
    user.cudabox("stop job").succeeds();
    running.ends();
}

fn stop_ends_a_box_that_has_reached_its_process_limit(user: User) -> Ready {
    needs_root("to have a user with no other processes")?;
    let source = r#"#include <signal.h>
        #include <unistd.h>
        int main(void) {
            signal(SIGTERM, SIG_IGN);
            pid_t child;
            while ((child = fork()) > 0) {}
            if (child < 0) write(1, "+", 1);
            for (;;) pause();
        }"#;
    user.compile("forks", source, &[]);
    let running =
        RunningBox::of(&mut user.shell("exec prlimit --nproc=30 cudabox run --name full ./forks"));
    user.cudabox("exec full true").run().exits(125).says("limit on processes");
    user.cudabox("stop full").succeeds();
    assert_eq!(states(&user)[1], "free");
    running.ends().exits(137);
    user.has_nothing_running();
    Ok(())
}

fn a_session_of_another_release_is_named_and_can_be_stopped(user: User) {
    let running =
        RunningBox::of(&mut user.script("--name other", "trap '' TERM; printf +; sleep 600"));
    let [directory] = entries(user.store().join("sessions")).try_into().unwrap();
    let is_refused = || user.cudabox("exec other true").run().exits(125).says("another release");

    // Release 0.1 had one socket, with this name.
    fs::rename(directory.join("clients"), directory.join("door")).unwrap();
    fs::remove_file(directory.join("stop")).unwrap();
    is_refused().says("/exe in place of cudabox");

    let later_release = UnixListener::bind(directory.join("clients")).unwrap();
    user.owns(&directory.join("clients"));
    std::thread::spawn(move || {
        let hello = b"\x0e\0\0\0{\"version\":99}";
        later_release.accept().unwrap().0.write_all(hello).unwrap();
    });
    is_refused();

    user.cudabox("stop other").succeeds();
    running.ends();
    user.has_nothing_running();
}
