//! `stacks`, on jobs that have not started CUDA.

use std::fs;

use serde_json::Value;

use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::tests;

tests! {
    EVERYWHERE: [ranks_are_merged_and_go_on],
    ONCE: [a_process_outside_any_session_is_read, what_cannot_be_read_is_explained],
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
    let report: Value =
        serde_json::from_slice(&fs::read(user.home.join("r.json")).unwrap()).unwrap();
    assert_eq!(report["findings"][1]["kind"], "running");

    let rank = user.shell("pgrep -nu $USER python3").succeeds().stdout;
    user.cudabox(&format!("stacks {rank}")).succeeds().prints("ranks.py:");
    assert_eq!(running.release().exits(0).stdout, "finished\n".repeat(4));
}

fn a_process_outside_any_session_is_read(user: User) {
    let source = "#include <unistd.h>
        int main(void) {
            char byte;
            return write(1, \"+\", 1) != 1 || read(0, &byte, 1) != 0;
        }";
    user.compile("app", source, &[]);
    let running = RunningBox::of(&mut user.command("./app"));
    let ended = user.cudabox(&format!("stacks {}", running.0.id())).succeeds();
    ended.prints("at program.c:4");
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
}
