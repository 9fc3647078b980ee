//! `why`, on real host crashes and hangs, and on GPU failures that a stand-in driver replays.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::engines::installed;
use crate::lab::images;
use crate::lab::user::{PATH, User, entries};
use crate::landlock::forbidding;
use crate::recordings::{Recording, read_json};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, Terminal};
use crate::terminal::{CTRL_Z, SHELL_PROMPT, interactive_shell};
use crate::tests;

tests! {
    EVERYWHERE: [
        a_host_crash_has_its_line,
        a_python_deadlock_is_explained_at_the_timeout,
        a_gpu_fault_has_its_launching_line,
    ],
    ENGINES: [a_crash_in_an_image_has_its_line],
    ONCE: [
        each_kind_of_host_crash_is_named,
        a_crash_inside_python_has_the_python_line,
        a_fault_that_the_program_handles_is_no_finding,
        a_handler_that_does_not_return_hides_no_fault,
        a_process_outlives_its_main_thread,
        idle_threads_and_workers_do_not_come_first,
        a_childs_crash_fails_a_program_that_succeeds,
        a_correct_program_runs_as_it_does_alone,
        a_source_file_is_compiled_first,
        ctrl_c_says_where_the_program_is,
        ctrl_z_suspends_the_program,
        a_signal_reaches_the_program,
        a_fault_that_is_reported_late_is_not_lost,
        a_breakpoint_that_many_hit_at_once_stays_set,
        a_handler_may_exit_after_a_dump,
        a_death_by_sigkill_is_noted,
        a_suspended_program_is_said_to_be_and_may_save_its_work,
        a_program_that_used_the_gpu_exits_normally,
        an_assertion_is_seen_in_a_redirected_stream,
        a_stuck_kernel_is_found_through_a_dump,
        a_job_that_is_not_stuck_on_the_gpu_saves_its_work,
        dumps_that_a_profiler_turned_off_are_noted,
        ranks_that_agree_are_merged,
        the_first_failure_comes_first,
        a_truncated_dump_is_said_to_be_one,
        it_works_with_no_box,
        dumps_and_python_still_serve_where_tracing_is_forbidden,
        run_time_compilers_get_caches_of_their_own,
        bad_options_are_refused_before_the_run,
    ],
}

pub const NULL_READ: &str = "int get(int *pair) {
    return pair[1];
}
int main(void) {
    return get(0);
}";

/// Prints one byte when both threads have their first lock.
pub const DEADLOCK: &str = "import threading
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def work():
    with second:
        both.wait()
        first.acquire()
threading.Thread(target=work).start()
with first:
    both.wait()
    print('+', flush=True)
    second.acquire()
";

const LAUNCH: &str = "import ctypes
def step():
    ctypes.CDLL('./libcuda.so.1').cuLaunchKernel()
step()
";

const ASSERTION: &str = "/build/Indexing.cu:1515: pick: block: [0,0,0], thread: [3,0,0] \
                         Assertion `srcIndex < srcSelectDimSize` failed.";

/// Writes `launch.py`, which launches a kernel through the stand-in driver.
pub fn has_driver(user: &User) {
    user.compile("libcuda.so.1", include_str!("../fixtures/driver.c"), &["-shared", "-fPIC"]);
    user.file("launch.py", LAUNCH);
    user.file("dump", crate::crashes::recorded());
}

fn findings(user: &User) -> Vec<Value> {
    read_json(user.home.join("r"))["findings"].as_array().unwrap().clone()
}

fn kept(user: &User) -> usize {
    entries(user.store().join("kept")).len()
}

fn a_host_crash_has_its_line(user: User) {
    user.compile("app", NULL_READ, &[]);
    let ended = user.boxed("why --quiet --report r ./app").run().exits(139);
    let expected = "\
segmentation fault on the host (SIGSEGV)
  at             program.c:2, in get
                 2 |     return pair[1];
                 called from program.c:5, in main
                 5 |     return get(0);
note: the address is 0x4, as from a null pointer
";
    assert_eq!(ended.stderr, expected);
    let [finding] = &findings(&user)[..] else { panic!("there must be one finding") };
    assert_eq!((&finding["kind"], &finding["kernel"]), (&json!("host-crash"), &Value::Null));
    assert_eq!(finding["host_frames"][0]["file"], json!(user.home.join("program.c")));
    assert_eq!(kept(&user), 0);
    user.has_nothing_running();
}

fn a_crash_in_an_image_has_its_line(user: User) -> Ready {
    images::ready()?;
    user.compile("app", NULL_READ, &[]);
    user.shell("mkdir project && mv program.c project && cd project && cc -g program.c").succeeds();
    let mut why = user.boxed(&format!("why --image {} ./a.out", user.logs_in()));
    let ended = why.current_dir(user.home.join("project")).run().exits(139);
    ended.says("program.c:2, in get").says("return pair[1];");
    Ok(())
}

fn each_kind_of_host_crash_is_named(user: User) {
    for (statement, flag, status, message) in [
        ("assert(count == 7);", "-O0", 134, "the program aborted (SIGABRT)"),
        ("return 7 / (count - 1);", "-O0", 136, "arithmetic error on the host (SIGFPE)"),
        ("__builtin_trap();", "-O2", 132, "illegal instruction on the host (SIGILL)"),
        ("return __builtin_strlen(words[count]) > 9;", "-O2", 139, "as from a null pointer"),
        ("((void (*)(void))words[count])();", "-O0", 139, "as from a null pointer"),
        ("return main(count, words) + 1;", "-O0", 139, "the stack has probably overflowed"),
        ("raise(SIGTRAP);", "-O0", 133, "breakpoint on the host (SIGTRAP)"),
    ] {
        let head = "#include <assert.h>\n#include <signal.h>\nint main(int count, char **words) {";
        user.compile("app", &format!("{head} {statement} }}"), &[flag]);
        user.boxed("why ./app").run().exits(status).says(message).says("program.c:3, in main");
    }
    user.compile("app", NULL_READ, &["-g0"]);
    user.boxed("why ./app").run().says("get, in app").says("build with -g");
}

fn a_crash_inside_python_has_the_python_line(user: User) {
    user.file("crash.py", "\u{feff}import ctypes\r\nctypes.string_at(0)\r\n");
    for command in ["crash.py", "python3 -X faulthandler crash.py"] {
        let ended = user.boxed(&format!("why --report r {command}")).run().exits(139);
        ended
            .says("crash.py:2, in <module>")
            .says("2 | ctypes.string_at(0)\n")
            .says("null pointer");
        assert_eq!(findings(&user).len(), 1);
    }
}

fn a_fault_that_the_program_handles_is_no_finding(user: User) {
    let source = "#include <setjmp.h>\n#include <signal.h>
        sigjmp_buf back;
        void recover(int signal) { siglongjmp(back, 1); }
        int main(void) {
            signal(SIGSEGV, recover);
            for (int i = 0; i < 1000; i++) if (!sigsetjmp(back, 1)) *(volatile int *)0 = 1;
        }";
    user.compile("app", source, &[]);
    user.boxed("why ./app").succeeds().says("no GPU fault or crash signal was seen");
}

fn a_handler_that_does_not_return_hides_no_fault(user: User) {
    for (ending, status) in [("abort()", 134), ("_exit(3)", 3), ("exit(0)", 1)] {
        let handler = format!(
            "#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>
            void give_up(int signal) {{ {ending}; }}
            __attribute__((constructor)) void install(void) {{ signal(SIGSEGV, give_up); }}"
        );
        user.compile("app", &format!("{NULL_READ}\n{handler}"), &[]);
        let ended = user.boxed("why ./app").run().exits(status).never_shows("give_up");
        ended.says("(SIGSEGV)").says("program.c:2, in get");
    }
    user.compile("app", NULL_READ, &["-fsanitize=address"]);
    user.boxed("why ./app").run().exits(1).says("(SIGSEGV)").says("program.c:2, in get");
}

fn a_death_by_sigkill_is_noted(user: User) {
    let why = |script: &str| user.boxed("why --timeout 3 sh -c").arg(script).run();
    why("kill -9 $$").exits(137).says("note: sh (pid").says("killed by SIGKILL");
    why("bash -c 'kill -9 $$'; sleep 600").exits(124).says("note: bash (pid");
    why("sleep 600 & exit 137").exits(137).never_shows("SIGKILL");
}

fn a_suspended_program_is_said_to_be_and_may_save_its_work(user: User) {
    user.file("job", "trap 'echo saved; exit' TERM; kill -STOP $$; while :; do :; done");
    let ended = user.boxed("why --timeout 2 sh -c 'trap : TERM; sh job; exit'").run().exits(124);
    ended.says("is suspended").prints("saved").never_shows("was killed");
}

fn a_process_outlives_its_main_thread(user: User) {
    let source = "#include <pthread.h>
        void *spin(void *unused) { for (;;) {} }
        int main(void) { pthread_t it; pthread_create(&it, 0, spin, 0); pthread_exit(0); }";
    user.compile("app", source, &[]);
    user.boxed("why --timeout 1 ./app").run().exits(124).says("is running at program.c:2");
    user.compile("app", "int main(void) { for (;;) {} }", &["-s"]);
    user.boxed("why --timeout 1 ./app").run().exits(124).says("the program is running in app");
}

fn idle_threads_and_workers_do_not_come_first(user: User) {
    let program = "import multiprocessing, os, threading, time
def stuck():
    multiprocessing.Event().wait()
if __name__ == '__main__':
    pool = multiprocessing.get_context('spawn').Pool(1)
    threading.Thread(target=stuck).start()
    os.chdir('/') or time.sleep(600)";
    user.file("pool.py", program);
    let run = "exec(compile(open(\\\"pool.py\\\").read(), \\\"pool.py\\\", \\\"exec\\\"))";
    let mut why = user.boxed(&format!("why --timeout 3 --report r python3 -c \"{run}\""));
    let ended = why.env("PWD", &user.home).run().exits(124).says("waits at pool.py:3");
    ended.says("3 |     multiprocessing.Event().wait()");
    assert_eq!(findings(&user).len(), 1);
}

fn a_childs_crash_fails_a_program_that_succeeds(user: User) {
    user.compile("app", NULL_READ, &[]);
    user.boxed("why sh -c './app; ./app; true'").run().exits(1).says("count          2");
}

fn a_correct_program_runs_as_it_does_alone(user: User) {
    let script = "cat; echo warning >&2; ls /proc/$$/fd; exit 3";
    let alone = user.shell(script).feed("input".into());
    let ended = user.boxed("why --quiet sh -c").arg(script).feed("input".into()).exits(3);
    assert_eq!(ended.stdout, alone.stdout);
    let ended = ended.says("warning\nnote: the program ended with status 3");
    ended.says("can hide a race between streams").says("`cudabox check`");
    // A shell's own mask would vary: dash blocks every signal while it starts a child.
    let signals = "grep -E ^Sig(Blk|Ign) /proc/self/status";
    let alone = user.command("env").args(signals.split(' ')).succeeds().prints("SigBlk");
    assert_eq!(user.boxed(&format!("why --quiet {signals}")).succeeds().stdout, alone.stdout);
    let script = "echo [$CUDA_LAUNCH_BLOCKING]";
    user.boxed("why sh -c").arg(script).succeeds().prints("[1]");
    user.boxed("why --async sh -c").arg(script).succeeds().prints("[]").never_shows("a race");
    user.has_nothing_running();
}

fn a_source_file_is_compiled_first(user: User) {
    user.file("crash.cu", "int main(int count, char **words) {\n return *words[count];\n}");
    user.boxed("why crash.cu").run().exits(139).says("crash.cu:2, in main");
    user.file("bad.cu", "int main( {");
    user.boxed("why bad.cu").run().says("bad.cu(1)").never_shows("no GPU fault");
}

fn a_python_deadlock_is_explained_at_the_timeout(user: User) {
    user.file("lock.py", DEADLOCK);
    let ended = user.boxed("why --timeout 3 --report r lock.py").run().exits(124);
    let ended = ended.says("still running after 3s").says("the program waits at lock.py:11");
    ended.says("another thread lock.py:6, in work");
    assert_eq!(findings(&user)[0]["kind"], "hang");
    user.has_nothing_running();
}

fn ctrl_c_says_where_the_program_is(user: User) {
    let program = "try:\n    print('spinning')\n    while True: pass\nfinally:\n    \
                   __import__('time').sleep(3); print('saved')";
    user.file("spin.py", program);
    let mut terminal = Terminal::start(&mut user.boxed("why spin.py"));
    terminal.shows("spinning\r\n");
    std::thread::sleep(std::time::Duration::from_millis(200));
    terminal
        .press(CTRL_C)
        .shows("Ctrl-C ends it now")
        .shows("saved\r")
        .shows("the program is running at spin.py:3");
    terminal.ends_with(Some(130));
    user.has_nothing_running();
}

fn ctrl_z_suspends_the_program(user: User) {
    let mut terminal = interactive_shell(&user);
    terminal.enter("cudabox why sh -c 'echo $((6 * 7)); read word; echo got-$word'").shows("42");
    terminal.press(CTRL_Z).shows("Stopped").shows(SHELL_PROMPT);
    crate::terminal::bring_to_foreground(&mut terminal).enter("it").shows("got-it");
    terminal.shows(SHELL_PROMPT).enter("exit").ends_with(Some(0));
}

fn a_signal_reaches_the_program(user: User) {
    let script = "trap 'echo checkpoint; exit 9' TERM; printf +; while sleep 0.05; do :; done";
    let running = RunningBox::of(user.boxed("why sh -c").arg(script));
    running.signal(Signal::TERM);
    running.ends().exits(9).prints("checkpoint");
    user.has_nothing_running();
}

fn a_gpu_fault_has_its_launching_line(user: User) {
    has_driver(&user);
    let ended = user.boxed("why --env STAND_IN_DUMP=dump launch.py").run().exits(134);
    let ended = ended.says("illegal memory access").says("shift_left, at").never_shows("SIGABRT");
    let ended = ended.says("launched from  launch.py:3, in step").says("called from launch.py:4");
    let command = ended.stderr.split_once("to look further: ").unwrap().1.trim();
    user.shell(&format!("{command} --batch")).succeeds().prints("launched from  launch.py:3");

    let ended = user.boxed("why --async --env STAND_IN_DUMP=dump launch.py").run();
    ended.says("the launching line is not known").never_shows("launched from");
}

fn a_fault_that_is_reported_late_is_not_lost(user: User) {
    has_driver(&user);
    let second_context = "cuInit(); cuDevicePrimaryCtxReset();";
    // If each of these releases were delayed, the test would run out of time.
    let many_references = "cuInit(); cuDevicePrimaryCtxRetain(0, 1); for (int i = 0; i < 1000; i++)
        cuDevicePrimaryCtxRetain(0, 1), cuDevicePrimaryCtxRelease(1);";
    for (before, after) in [
        ("", ""),
        ("", "_exit(0);"),
        ("", "usleep(100000);"),
        ("", "cuDevicePrimaryCtxReset();"),
        (second_context, "cuDevicePrimaryCtxReset();"),
        (many_references, "cuDevicePrimaryCtxRelease(1);"),
        ("", "if (vfork() == 0) _exit(1); _exit(0);"),
    ] {
        let source = format!(
            "#include <unistd.h>
            void cuInit(void), cuLaunchKernel(void), cuDevicePrimaryCtxReset(void);
            void cuDevicePrimaryCtxRetain(void **, int), cuDevicePrimaryCtxRelease(int);
            int main(void) {{ {before} cuLaunchKernel(); {after} }}"
        );
        user.compile("app", &source, &["./libcuda.so.1"]);
        let mut why = user.boxed("why --env STAND_IN_DUMP=dump --env STAND_IN_LATE=1 ./app");
        why.run().exits(134).says("shift_left, at").never_shows("launched from");
    }
}

/// Forked workers have the same addresses, and threads have the same memory too.
fn a_breakpoint_that_many_hit_at_once_stays_set(user: User) {
    has_driver(&user);
    user.compile("app", include_str!("../fixtures/many_resets.c"), &["./libcuda.so.1"]);
    let mut why = user.boxed("why --env STAND_IN_DUMP=dump --env STAND_IN_LATE=1 ./app");
    why.run().exits(1).says("shift_left, at");
    user.shell(&format!("ls {}/kept/*/gpu-* | wc -l", user.store().display()))
        .succeeds()
        .prints("4");
}

fn a_handler_may_exit_after_a_dump(user: User) {
    has_driver(&user);
    let source = "#include <signal.h>\n#include <unistd.h>\nvoid cuLaunchKernel(void);
        int main(void) { signal(SIGABRT, _exit); cuLaunchKernel(); }";
    user.compile("app", source, &["./libcuda.so.1"]);
    // A process that is held for a dump would still be there at the timeout.
    let ended = user.boxed("why --timeout 25 --env STAND_IN_DUMP=dump ./app").run();
    ended.exits(libc::SIGABRT).says("shift_left, at");
}

/// The monitor's breakpoint is in a forked child too, and not in a program that is executed.
fn a_program_that_used_the_gpu_exits_normally(user: User) {
    has_driver(&user);
    let rest = "import os, sys
if os.fork() == 0: sys.exit(5)
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
if sys.argv[1:]: os.execv(sys.executable, [sys.executable, 'exits.py'])
ctypes.CDLL('./libcuda.so.1').cuDevicePrimaryCtxReset()
sys.exit(7)";
    user.file("exits.py", format!("{LAUNCH}{rest}"));
    assert_eq!(user.boxed("why exits.py again").run().exits(7).stdout, "5\n5\n");
    user.boxed("why sh -c 'kill -TRAP $$'").run().exits(133);
}

fn an_assertion_is_seen_in_a_redirected_stream(user: User) {
    has_driver(&user);
    let mut why = user.boxed("why sh -c 'python3 launch.py 2>/dev/null'");
    let ended = why.env("STAND_IN_MESSAGE", ASSERTION).run().exits(1);
    let ended = ended.says("assertion failed on the GPU: srcIndex < srcSelectDimSize");
    let ended = ended.says("Indexing.cu:1515").says("launched from  launch.py:3");
    ended.says("hint: an index is not smaller than the size");
}

fn a_stuck_kernel_is_found_through_a_dump(user: User) {
    has_driver(&user);
    let dump = Recording::unpack(&user, "spinning").dump().unwrap();
    user.file("dump", fs::read(dump).unwrap());
    let mut why = user.boxed("why --timeout 2 --env STAND_IN_DUMP=dump launch.py");
    let ended = why.env("STAND_IN_HANG", "1").run().exits(124);
    let ended = ended.says("the program is in kernel wait_for_flag, at spinning_thread.cu:5");
    ended.says("launched from  launch.py:3").says("deadlocks kernels that wait for each other");
    user.has_nothing_running();
}

fn a_job_that_is_not_stuck_on_the_gpu_saves_its_work(user: User) {
    has_driver(&user);
    let handler = "import signal, time\nsignal.signal(15, lambda *_: exit(print('saved')))\n";
    user.file("save.py", format!("{handler}{LAUNCH}time.sleep(600)"));
    let why = || {
        let mut why = user.boxed("why --timeout 2 --env STAND_IN_DUMP=dump save.py");
        why.env("STAND_IN_HANG", "1");
        why
    };
    why().env("STAND_IN_LATE", "1").run().exits(124).prints("saved").says("waits at save.py:7");
    why().run().exits(124).never_shows("saved").says("launched from  save.py:5");
}

fn dumps_that_a_profiler_turned_off_are_noted(user: User) {
    has_driver(&user);
    let message = "CUDA coredump is not supported with other developer tools. Disabling coredump.";
    let ended = user.boxed("why launch.py").env("STAND_IN_MESSAGE", message).run();
    ended.says("GPU dumps were turned off");
}

fn ranks_that_agree_are_merged(user: User) -> Ready {
    installed(&["mpirun"])?;
    let program = "import os, time\nif os.environ['OMPI_COMM_WORLD_RANK'] == '2':\n    \
                   time.sleep(600)\ntime.sleep(600)";
    user.file("ranks.py", program);
    let mpirun = "mpirun -n 4 --oversubscribe --mca oob_tcp_if_include lo python3 ranks.py";
    let ended = user.boxed(&format!("why --timeout 6 {mpirun}")).run().exits(124);
    let stuck = ended.stderr.find("rank 2 waits at ranks.py:3");
    assert!(stuck.is_some() && stuck < ended.stderr.find("ranks 0, 1 and 3 wait at ranks.py:4"));
    user.has_nothing_running();
    Ok(())
}

fn the_first_failure_comes_first(user: User) {
    has_driver(&user);
    user.compile("app", NULL_READ, &[]);
    let script = "mkfifo go; (read word <go; RANK=0 ./app) & \
                  for rank in 2 1; do RANK=$rank python3 launch.py; done; echo >go; wait";
    let mut why = user.boxed("why --report r --env STAND_IN_DUMP=dump sh -c");
    why.arg(script).run().exits(1).says("may be a result of it");
    let summary = |it: &Value| json!([it["kind"], it["ranks"]]);
    let found: Vec<_> = findings(&user).iter().map(summary).collect();
    assert_eq!(found, [json!(["fault", [1, 2]]), json!(["host-crash", [0]])]);
}

fn a_truncated_dump_is_said_to_be_one(user: User) {
    has_driver(&user);
    user.file("dump", &crate::crashes::recorded()[..100_000]);
    let ended = user.boxed("why --env STAND_IN_DUMP=dump launch.py").run().exits(134);
    ended.says("it is truncated").says("host is at     launch.py:3").never_shows("cudabox core");
}

fn it_works_with_no_box(user: User) {
    has_driver(&user);
    let mut why = user.cudabox("why --runtime none --env STAND_IN_DUMP=dump launch.py");
    why.run().exits(134).says("shift_left, at").says("launched from  launch.py:3");
    user.file("lock.py", DEADLOCK);
    user.cudabox("why --runtime none --timeout 2 lock.py").run().exits(124).says("lock.py:11");
    user.has_nothing_running();
}

fn dumps_and_python_still_serve_where_tracing_is_forbidden(user: User) {
    has_driver(&user);
    let why = |rest: &str| forbidding(&user, &["ptrace"], &format!("cudabox why {rest}"));
    let ended = why("--env STAND_IN_DUMP=dump launch.py").run().exits(134);
    ended.says("shift_left, at").says("launch.py\", line 3").says("tracing is forbidden");

    user.file("lock.py", DEADLOCK);
    why("--timeout 2 lock.py").run().exits(124).says("lock.py:11");
    let running = RunningBox::of(&mut why("lock.py"));
    running.signal(Signal::INT);
    running.ends().exits(130).says("lock.py:6");
    user.has_nothing_running();
}

fn run_time_compilers_get_caches_of_their_own(user: User) {
    let script = "echo $NVCC_APPEND_FLAGS [$PTXAS_OPTIONS] [$XLA_FLAGS]; \
                  echo $TORCH_EXTENSIONS_DIR $CUPY_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR";
    let why = |options: &str| {
        let mut why = user.boxed(&format!("why {options} sh -c"));
        why.arg(script)
            .envs([("NVCC_APPEND_FLAGS", "-O1"), ("TORCH_EXTENSIONS_DIR", "/my/builds")]);
        why.env("PATH", format!("{}/venv/bin:{PATH}", user.home.display())).succeeds()
    };
    let ended = why("").prints("-O1 -lineinfo -Xcompiler -g1 [--make-errors-visible-at-exit] []");
    ended.prints("/cupy").prints("/inductor").never_shows("/my/builds");
    why("--async").prints("-g1 [] []").never_shows("/inductor");
    why("--env TORCH_EXTENSIONS_DIR=/my/builds").prints("/my/builds");

    // Older releases of nvcc and JAX fail on these options.
    for (ptxas_status, jax, is_recent) in [(255, "0.4.9", false), (0, "0.11.0", true)] {
        user.executable("venv/bin/nvcc", "");
        user.executable("venv/bin/python3", "");
        user.executable("venv/bin/ptxas", format!("#!/bin/sh\nexit {ptxas_status}"));
        user.directory(format!("venv/lib/python3.12/site-packages/jaxlib-{jax}.dist-info"));
        let output = why("").stdout;
        assert_eq!(["-Xptxas", "line_info=true"].map(|it| output.contains(it)), [is_recent; 2]);
    }
}

fn bad_options_are_refused_before_the_run(user: User) {
    for (option, cause) in [
        ("--timeout soon", "such as 90s"),
        ("--timeout 0", "above 0"),
        ("--report missing/r.json", "cannot write missing/r.json"),
        ("--report .", "it is a directory"),
        ("--env CUDA_COREDUMP_FILE=core", "cudabox run --dump"),
    ] {
        user.boxed(&format!("why {option} touch ran")).run().says(cause);
    }
    assert!(!user.home.join("ran").exists());
    user.boxed("why missing.py").run().says("missing.py").never_shows("no GPU fault");
}
