//! `exec`, `attach` and `stop`, through the box's init.

use rustix::process::Signal;

use crate::gpus::states;
use crate::lab::engines::Runtime;
use crate::lab::user::User;
use crate::streams::Held;
use crate::support::Ready;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::{needs_root, snapshot, tests};

tests! {
    EVERYWHERE: [
        exec_joins_the_box,
        exec_opens_a_second_terminal,
        attach_finds_the_process_on_the_gpu,
        stop_ends_even_a_suspended_session,
        another_users_session_is_refused,
    ],
    ONCE: [attach_picks_one_rank_of_several, attach_says_what_forbids_it],
}

/// Opens the GPU as CUDA would, and spins. With an argument it refuses to be traced.
const WORKER: &str = r#"#include <fcntl.h>
    #include <stdlib.h>
    #include <sys/prctl.h>
    #include <unistd.h>
    int rank = -1;
    int main(int count, char **words) {
        if (getenv("RANK")) rank = atoi(getenv("RANK"));
        open("/dev/nvidia-uvm", O_RDWR);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        prctl(PR_SET_DUMPABLE, count == 1);
        write(1, "+", 1);
        for (;;) usleep(1000);
    }"#;

fn exec_joins_the_box(user: User) {
    let script = "echo inside >/tmp/note; printf +; read line; rm /tmp/note";
    let held = Held::of(&mut user.script("--name work --env LEVEL=3 --network none", script));
    let script = "cat /tmp/note -; ls /dev/nvidia[0-9]; echo $LEVEL $PWD; (sleep 600 &); exit 9";
    let mut exec = user.cudabox("exec wo sh -c");
    let ended = exec.arg(script).current_dir("/").feed(b"piped\n".into()).exits(9);
    assert_eq!(ended.stdout, format!("inside\npiped\n/dev/nvidia0\n3 {}\n", user.home.display()));
    assert!(user.pids_named("sleep").is_empty());
    user.cudabox("attach work").run().exits(125).says("it has not started CUDA");
    user.cudabox("stop wo").run().exits(125).says("no session named wo");
    user.cudabox("exec work no-such-program").run().exits(127);
    user.cudabox("exec play true").run().exits(125).says("yours are work");

    let visitor = Held::of(user.cudabox("exec work sh -c").arg("printf +; sleep 600"));
    held.release().exits(0);
    visitor.ends().exits(125).says("the session has ended");
    user.is_left_with_nothing_running();
}

fn exec_opens_a_second_terminal(user: User) {
    let mut first =
        Terminal::start(&mut user.script("--name work", "tty; read line; echo got-$line"));
    first.shows("/dev/pts/0");
    let mut second = Terminal::start(user.cudabox("exec work").env("SHELL", "/bin/false"));
    second
        .shows("$ ")
        .enter("sh -c 'tty; exec sleep 600'")
        .shows("/dev/pts/1")
        .press(CTRL_C)
        .shows("$ ");
    second.enter("exit 4").ends_with(Some(4));
    first.enter("it").shows("got-it").ends_with(Some(0));
}

/// With 12.9, since 13.2 hangs on a process that has not really started CUDA.
fn attach_finds_the_process_on_the_gpu(user: User) {
    user.compile("worker", WORKER, &[]);
    let held =
        Held::of(&mut user.script("--name work --toolchain 12", "sleep 600 & ./worker; echo"));
    let mut terminal = Terminal::start(&mut user.cudabox("attach work"));
    terminal.shows("attaching to worker").shows(PROMPT).enter("print rank").shows(" = -1");
    user.cudabox("attach work").run().exits(125).says("a debugger is on it already");
    terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));

    let on_host = user.pids_named("worker")[0];
    user.cudabox(&format!("attach --batch --ex bt work {on_host}")).succeeds().prints("main (");
    held.signal(Signal::TERM);
    held.ends().exits(143);
}

fn attach_picks_one_rank_of_several(user: User) {
    user.compile("worker", WORKER, &[]);
    let script =
        "{ RANK=0 ./worker & RANK=1 ./worker & } | { head -c 2 >/dev/null; printf +; sleep 600; }";
    let held = Held::of(&mut user.script("--name ranks --toolchain 12", script));
    user.cudabox("attach ranks")
        .run()
        .exits(125)
        .says("several processes")
        .says("rank 1  on a GPU");
    user.cudabox("attach ranks --rank 1 --batch --ex 'print rank'").succeeds().prints("$1 = 1");
    user.cudabox("attach ranks --rank 2").run().exits(125).says("no such process");
    held.signal(Signal::TERM);
    held.ends();
}

/// The kernel refuses for another reason than Yama's, which this machine may not have.
fn attach_says_what_forbids_it(mut user: User) {
    user.compile("worker", WORKER, &[]);
    let held = Held::of(&mut user.boxed("run --name work ./worker untraceable"));
    user.covers("/proc/sys/kernel", &[("yama/ptrace_scope", "1\n")]);
    snapshot("yama", &user, &user.cudabox("attach work").run());
    held.signal(Signal::TERM);
    held.ends();
}

fn stop_ends_even_a_suspended_session(user: User) {
    let polite = "trap 'echo saved; exit 3' TERM; printf +; sleep 600 & wait";
    let held = Held::of(&mut user.script("--name polite", polite));
    user.cudabox("stop polite").succeeds().says("stopped polite");
    held.ends().exits(3).prints("saved");

    let held = Held::of(&mut user.script("--name deaf", "trap '' TERM; printf +; sleep 600"));
    held.signal(Signal::STOP);
    user.cudabox("stop deaf").succeeds();
    assert_eq!(states(&user)[1], "free");
    held.signal(Signal::CONT);
    held.ends().exits(137);
    user.is_left_with_nothing_running();
}

fn another_users_session_is_refused(user: User) -> Ready {
    needs_root("to be two users")?;
    let name = format!("private{}", user.number);
    let held = Held::start(&user, &format!("--name {name}"), ":");
    let colleague = user.colleague(Runtime::Bwrap);
    for verb in ["exec", "attach", "stop"] {
        let refusal = colleague.cudabox(&format!("{verb} {name}")).run().exits(125);
        refusal.says(&format!("belongs to {}", user.name));
    }
    colleague.command("ls").arg(user.store()).run().says("Permission denied");
    held.release().exits(0);
    Ok(())
}
