//! Attaching under real Yama, with `ptrace_scope` 1, which is Ubuntu's default. At that setting a
//! process may trace only its own descendants.

use std::sync::OnceLock;

use crate::lab::user::User;
use crate::lab::vm;
use crate::support::run::Ended;
use crate::support::{Ready, TIMEOUT};
use crate::tests;

tests! {
    BWRAP: [
        no_debugger_can_attach_to_a_sibling_outside_a_box,
        attach_reaches_a_grandchild_of_the_command,
        why_and_stacks_read_a_grandchild,
        py_bt_reads_the_debugged_program,
    ],
}

/// Prints its process ID, and then runs until the file in its argument exists.
const WORKER: &str = r#"#include <stdio.h>
    #include <unistd.h>
    int answer;
    int main(int argc, char **argv) {
        answer = 6 * 7;
        printf("%d\n", getpid());
        fflush(stdout);
        while (access(argv[1], F_OK) != 0) usleep(100000);
        puts("the worker finished");
    }"#;

const ATTACH_OUTSIDE_A_BOX: &str = r#"
    ./worker stop-bare | {
        read pid
        ./cuda-gdb --batch --nx --pid "$pid"
        cudabox attach "$pid" --batch
        touch stop-bare
        cat
    }"#;

/// `exit` keeps each shell from replacing itself with its child.
const ATTACH_IN_A_BOX: &str = r#"
    {
        cudabox run --no-gpu --runtime $runtime --name job sh -c 'sh -c "./worker stop-job; exit"; exit'
        echo "run exited with $?"
    } | {
        read pid
        cudabox attach job --batch --ex 'print answer' </dev/null
        status=$?
        touch stop-job
        cat
        exit $status
    }"#;

const WHY: &str = "cudabox why --no-gpu --runtime bwrap sh -c 'sh -c \"./crash; exit\"; exit'";

const STACKS: &str = r#"
    cudabox run --no-gpu --runtime bwrap --name job sh -c 'sh -c "./worker stop-stacks; exit"; exit' | {
        read pid
        cudabox stacks job
        touch stop-stacks
        cat
    }"#;

const PY_BT: &str = "cudabox debug --no-gpu --runtime bwrap --batch --break getppid --ex py-bt \
                     python3 -S -c 'import posix; posix.getppid()'";

struct Attempts {
    py_bt: Ended,
    why: Ended,
    stacks: Ended,
    outside_a_box: Ended,
    /// On bubblewrap, and on Landlock.
    in_a_box: [Ended; 2],
}

/// The tests share one boot, since booting is slow.
fn attempts(user: &User) -> Result<&'static Attempts, String> {
    static ATTEMPTS: OnceLock<Attempts> = OnceLock::new();
    vm::ready()?;
    Ok(ATTEMPTS.get_or_init(|| {
        // cuda-gdb 13.2 hangs when it attaches to a process that has not started CUDA.
        user.file(".config/cudabox/config.yaml", "toolchain: 12");
        std::os::unix::fs::symlink(user.debugger(), user.home.join("cuda-gdb")).unwrap();
        user.compile("worker", WORKER, &[]);
        user.compile("crash", crate::why::NULL_READ, &[]);
        let attach = |runtime| format!("runtime={runtime}; rm -f stop-job; {ATTACH_IN_A_BOX}");
        let (on_bwrap, on_landlock) = (attach("bwrap"), attach("landlock"));
        let [outside_a_box, on_bwrap, on_landlock, why, stacks, py_bt] = vm::run(
            user,
            "",
            [ATTACH_OUTSIDE_A_BOX, &on_bwrap, &on_landlock, WHY, STACKS, PY_BT],
            TIMEOUT * 5,
        );
        Attempts { py_bt, why, stacks, outside_a_box, in_a_box: [on_bwrap, on_landlock] }
    }))
}

/// Shows that Yama is active. Without Yama, the other test would prove nothing.
fn no_debugger_can_attach_to_a_sibling_outside_a_box(user: User) -> Ready {
    let ended = attempts(&user)?.outside_a_box.clone();
    let ended = ended.says("ptrace: Operation not permitted").prints("the worker finished");
    ended.says("cannot attach to worker").says("ptrace_scope is 1").says("ptrace_scope=0");
    Ok(())
}

fn attach_reaches_a_grandchild_of_the_command(user: User) -> Ready {
    for ended in attempts(&user)?.in_a_box.clone() {
        ended.exits(0).prints("$1 = 42").prints("the worker finished\nrun exited with 0");
    }
    Ok(())
}

fn why_and_stacks_read_a_grandchild(user: User) -> Ready {
    let Attempts { why, stacks, .. } = attempts(&user)?;
    why.clone().exits(139).says("program.c:2, in get");
    stacks.clone().prints("at program.c:8").prints("the worker finished");
    Ok(())
}

fn py_bt_reads_the_debugged_program(user: User) -> Ready {
    attempts(&user)?.py_bt.clone().exits(0).prints("#0  <module> at <string>:1");
    Ok(())
}
