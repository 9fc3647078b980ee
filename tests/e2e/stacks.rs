//! `stacks`, on real processes. A stand-in driver gives some of them a GPU context.

use rustix::process::Signal;

use crate::lab::SOURCE;
use crate::lab::user::User;
use crate::recordings::read_json;
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::tests;
use crate::toolchain::fake_toolkit;
use crate::why::has_driver;

tests! {
    EVERYWHERE: [ranks_are_merged_and_go_on],
    ONCE: [
        what_cannot_be_read_is_explained,
        only_a_stuck_process_with_a_context_is_attached_to,
        a_job_goes_on_after_cuda_gdb_has_attached,
    ],
    BWRAP: [a_process_outside_any_session_is_read],
}

/// Rank 2 waits for a line of input, and the other ranks wait for rank 2.
const RANKS: &str = "import os, sys, time
if os.environ['RANK'] == '2':
    while len(os.listdir('ready')) < 3: time.sleep(0.01)
    print('+', end='', flush=True)
    sys.stdin.readline()
    open('go', 'w').write('finished')
else:
    pipe = os.open('go', os.O_RDWR)
    open('ready/' + os.environ['RANK'], 'w').close() or os.read(pipe, 1)
print('finished')
";

fn ranks_are_merged_and_go_on(user: User) {
    user.file("ranks.py", RANKS);
    let script = "mkdir ready; mkfifo go; for rank in 0 1 3; do RANK=$rank python3 ranks.py & done; \
                  RANK=2 python3 ranks.py; wait";
    let running = RunningBox::of(&mut user.script("--name job", script));
    let ended = user.cudabox("stacks job --report r.json").succeeds();
    let ended = ended.prints("rank 2 waits at ranks.py:5").prints("5 |     sys.stdin.readline()");
    ended
        .prints("ranks 0, 1 and 3 wait at ranks.py:9")
        .prints("only library code is running in sh");
    let report = read_json(user.home.join("r.json"));
    assert_eq!(report["findings"][1]["kind"], "running");

    let rank = user.shell("pgrep -nu $USER python3").succeeds().stdout;
    user.cudabox(&format!("stacks {rank}")).succeeds().prints("ranks.py:");
    assert_eq!(running.release().exits(0).stdout, "finished\n".repeat(4));
}

fn a_process_outside_any_session_is_read(user: User) {
    // A stop of the thread would make this call fail.
    let source = "#include <sys/epoll.h>
        int main(void) {
            int set = epoll_create1(0); struct epoll_event event = {EPOLLIN};
            return epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) || write(1, \"+\", 1) != 1 \
                || epoll_wait(set, &event, 1, -1) != 1;
        }";
    user.compile("app", source, &["-include", "unistd.h"]);
    let running = RunningBox::of(&mut user.command("./app"));
    let ended = user.cudabox(&format!("stacks {}", running.0.id())).succeeds();
    ended.prints("at program.c:4");
    running.release().exits(0);

    let running = RunningBox::of(&mut user.shell("printf +; read line; true"));
    running.signal(Signal::STOP);
    user.cudabox(&format!("stacks {}", running.0.id())).succeeds().prints("is suspended");
    running.signal(Signal::CONT);
    running.release().exits(0);
}

fn what_cannot_be_read_is_explained(user: User) {
    user.cudabox("stacks 4000000").run().exits(125).says("there is no process 4000000");
    user.cudabox("stacks nothing").run().exits(125).says("nothing");
    if crate::support::is_root() {
        user.cudabox("stacks 1").run().exits(125).says("another user's");
    }
    let running = RunningBox::of(&mut user.boxed("why --name job sh -c 'printf +; read line'"));
    user.cudabox("stacks job").run().exits(125).says("press Ctrl-C in `cudabox why`");
    running.release();
    user.boxed("debug --detach --name mm --ex starti true").succeeds();
    user.cudabox("send mm").succeeds();
    user.cudabox("stacks mm").run().exits(125).says("stacks of true").says("use that debugger");
    user.cudabox("stop mm").succeeds();
}

/// Runs a program that calls one of the driver's functions, and then runs `rest`.
fn start_gpu_job(user: &User, toolchain: &str, function: &str, rest: &str) -> RunningBox {
    has_driver(user);
    let call = format!("ctypes.CDLL('./libcuda.so.1').{function}()");
    user.file(
        "job.py",
        format!("import ctypes, select, sys\n{call}\nprint(end='+', flush=True)\n{rest}"),
    );
    RunningBox::of(
        &mut user.boxed(&format!("run --name job --toolchain {toolchain} python3 job.py")),
    )
}

fn only_a_stuck_process_with_a_context_is_attached_to(user: User) {
    let toolkit = fake_toolkit(&user, "cuda", "13.0");
    let recorded = format!("{SOURCE}/tests/fixtures/recorded/attach.txt");
    let replay = format!("#!/bin/sh\necho NVIDIA '(R)' cuda-gdb 13.0; cat {recorded}");
    user.executable("cuda/bin/cuda-gdb", replay);
    let stacks = |function, rest| {
        let running = start_gpu_job(&user, &toolkit, function, rest);
        let ended = user.cudabox("stacks job").succeeds();
        running.release().exits(0);
        ended
    };
    // The thread in cuda-gdb's focus is at line 8, and waits for the one at line 5.
    let ended = stacks("cuLaunchKernel", "sys.stdin.read()");
    let ended = ended.prints("the program is in kernel wait_for_flag, at spinning_thread.cu:5");
    ended.prints("spinning_thread.cu:8").prints("host is at     job.py:4");
    stacks("cuInit", "sys.stdin.read()").prints("at job.py:4").never_shows("kernel");
    let step = "  if select.select([0], [], [], 0.01)[0]: sys.exit()\n";
    let steps = format!("while True:\n{}", step.repeat(300));
    let ended = stacks("cuLaunchKernel", &steps).prints("the program is running at job.py:");
    ended.prints("making progress").never_shows("wait_for_flag");
}

/// cuda-gdb 13.2 would hang, since the stand-in driver does not answer it.
fn a_job_goes_on_after_cuda_gdb_has_attached(user: User) {
    let running = start_gpu_job(&user, "12", "cuLaunchKernel", "print(repr(sys.stdin.read()))");
    user.cudabox("stacks job").succeeds().prints("at job.py:4").never_shows("not known");
    running.release().exits(0).prints("\'\'");

    let running = start_gpu_job(&user, "12", "cuInit", "sys.stdin.read()");
    user.cudabox("attach job --batch").run().exits(125).says("it has no CUDA context");
    running.release().exits(0);
    user.has_nothing_running();
}
