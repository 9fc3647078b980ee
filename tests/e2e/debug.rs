//! What `debug` and `attach` add to cuda-gdb, on host code.

use crate::lab::confined::{PLACE, Place};
use crate::lab::engines::installed;
use crate::lab::user::{User, entries};
use crate::streams::RunningBox;
use crate::support::Ready;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, PROMPT, Terminal};
use crate::tests;

tests! {
    EVERYWHERE: [py_bt_shows_the_python_stack],
    ONCE: [
        a_condition_on_a_kernels_variable_is_kept,
        a_breakpoint_that_is_never_hit_is_explained,
        a_vector_prints_its_elements,
        the_users_own_commands_override_the_defaults,
        the_program_gets_none_of_the_debuggers_variables,
        an_old_cuda_gdb_gets_only_what_the_user_typed,
        python_loads_the_driver_before_its_look_alikes,
        device_debug_keeps_its_builds_apart,
        one_rank_is_debugged_from_its_start,
        a_rank_has_the_terminal,
        attach_takes_the_id_of_any_process,
    ],
}

const COUNTER: &str = "void unused(void) {}
int step(int number) {
    return number;
}
int main(void) { for (int number = 0; number < 3; number++) step(number); }";

fn py_bt_shows_the_python_stack(user: User) {
    user.file("job.py", "import os\ndef work():\n    os.getppid()\nwork()\n");
    let ended = user.boxed("debug --batch --break getppid --ex py-bt job.py").succeeds();
    let file = user.home.join("job.py").display().to_string();
    ended.prints(&format!("#0  work at {file}:3\n#1  <module> at {file}:4\n"));
    user.boxed("debug --batch --ex py-bt job.py").run().says("The program is not being run");
}

fn a_condition_on_a_kernels_variable_is_kept(user: User) {
    user.file(
        "k.cu",
        "__global__ void fill(int *to) {\n int row = threadIdx.x;\n to[row] = 1;\n}\nint main() {}",
    );
    let commands = "--ex 'break k.cu:3 if row == 37' --ex 'info breakpoints'";
    user.boxed(&format!("debug --batch {commands} k.cu")).succeeds().prints("if row == 37");
}

fn a_breakpoint_that_is_never_hit_is_explained(user: User) {
    user.compile("app", COUNTER, &[]);
    let debug = |options: &str| user.boxed(&format!("debug --batch {options} ./app")).run();
    debug("--break 'step if number == 2' --ex 'print number'")
        .exits(0)
        .prints("$1 = 2")
        .never_shows("never hit");
    let ended = debug("--break unused --break 'step if number > 9'").exits(1).never_shows("-G");
    ended
        .says("1 (unused) was never hit: the debugged process did not get there\n")
        .says("condition was false");
    let ended =
        debug("--break kernel.cu:7").exits(1).says("no code that the debugged process loaded");
    ended.says("nvcc -g -G").says("CMAKE_CUDA_FLAGS").says("--device-debug");
    debug("--break step --break 'main thread 9' --ex 'break main'")
        .exits(1)
        .says("refused 1 breakpoint");
    debug("--env SHELL=/bin/false --break step --ex 'print 1'").exits(1).says("did not start");
    debug("-x absent.gdb").exits(125).says("cannot read absent.gdb");
    debug("--ex 'break unused' --ex run").exits(0).says("never hit");
    // The user has stopped early, has not started, or has started again.
    for commands in [
        "'break main' --ex 'break step' --ex run",
        "'break absent'",
        "'break step' --ex run --ex starti",
    ] {
        debug(&format!("--ex {commands}")).exits(0).never_shows("never hit");
    }
    assert!(entries(user.store().join("kept")).is_empty());
}

fn a_vector_prints_its_elements(user: User) {
    user.file(
        "app.cpp",
        "#include <vector>\nint main() { std::vector<int> v{4, 2};\nreturn v[0]; }",
    );
    user.shell("c++ -g app.cpp").succeeds();
    let ended = user.boxed("debug --batch --break 3 --ex 'print v' ./a.out").succeeds();
    ended.prints("= {4, 2}").never_shows("Warning");

    // In a cache that the user can write, the compiled printers are kept.
    let toolkit = user.debugger().ancestors().nth(2).unwrap().display().to_string();
    let cache = user.directory("cache/cudabox");
    let mut debug = user.boxed(&format!("debug --toolchain {toolkit} --batch --break 3 ./a.out"));
    debug.env("XDG_CACHE_HOME", user.home.join("cache")).succeeds();
    user.command("find").arg(cache.join("bytecode")).succeeds().prints("/printers.cpython");
}

fn the_users_own_commands_override_the_defaults(user: User) {
    user.file("script.gdb", "show print thread-events\n");
    let show = || user.boxed("debug --batch -x script.gdb --ex 'echo last' true").succeeds();
    show().prints("is off.\nlast");
    user.file(".cuda-gdbinit", "set print thread-events on\n");
    show().prints("is on.");
}

fn the_program_gets_none_of_the_debuggers_variables(user: User) {
    let names = "[it for it in os.environ if 'CUDABOX' in it and it != 'CUDABOX_SESSION']";
    user.file("job.py", format!("import os\nprint({names})"));
    user.boxed("debug --batch --ex run job.py").succeeds().prints("[]");
}

fn an_old_cuda_gdb_gets_only_what_the_user_typed(user: User) {
    let toolkit = crate::toolchain::fake_toolkit(&user, "cuda", "11.4");
    let plan = format!("debug --dry-run --no-gpu --toolchain {toolkit} --break 'k if x' true");
    user.boxed(&plan).succeeds().prints("cuda-gdb --quiet --ex 'break k if x' --ex run --args");
}

fn python_loads_the_driver_before_its_look_alikes(user: User) {
    user.uses_machine("four-free");
    let plan = |rest: &str| user.boxed(&format!("debug --dry-run {rest}")).succeeds();
    plan("python3").prints("LD_PRELOAD ends with libcuda.so.1");
    plan("--no-gpu python3").never_shows("LD_PRELOAD");
    plan("true").never_shows("LD_PRELOAD");
}

fn device_debug_keeps_its_builds_apart(user: User) {
    let script =
        "echo [$NVCC_APPEND_FLAGS] $DISABLE_PTXAS_OPT $TORCH_EXTENSIONS_DIR $TRITON_CACHE_DIR";
    let debug = |option: &str| {
        let mut debug = user.boxed(&format!("debug --batch {option} --ex run sh -c"));
        debug.arg(script).env("TRITON_CACHE_DIR", "/my/triton").succeeds()
    };
    debug("").prints("[] /my/triton");
    debug("--device-debug").prints("[-g -G] 1 /").prints("/torch /").never_shows("/my/triton");
}

const MPIRUN: &str = "mpirun -n 3 --oversubscribe --mca oob_tcp_if_include lo";

const RANK: &str = r#"#include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    int rank;
    void started(void) {}
    int main(int count, char **words) {
        rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
        started();
        puts("sleeping");
        sleep(rank == 2 ? atoi(words[1]) : 0);
        printf("rank %d got %s\n", rank, words[2]);
    }"#;

fn one_rank_is_debugged_from_its_start(user: User) -> Ready {
    installed(&["mpirun"])?;
    user.compile("app", RANK, &[]);
    let debug = |options: &str| {
        user.boxed(&format!("debug --batch {options} {MPIRUN} ./app 1 'a b'")).run()
    };
    let ended = debug("--rank 1 --break started --ex 'print rank' --ex continue").exits(0);
    ended.prints("$1 = 1").prints("rank 1 got a b").prints("rank 2 got a b");
    // The other ranks would sleep for ten minutes.
    let kill = format!("debug --batch --rank 1 --break started --ex kill {MPIRUN} ./app 600 x");
    user.boxed(&kill).succeeds().never_shows("waiting");
    debug("--rank 7").exits(125).says("without a rank 7");
    debug("").exits(0).says("add --rank N");
    user.compile("fails", "int main(void) { return 3; }", &[]);
    let failing = "debug --batch --rank 0 --ex run mpirun -n 1 --mca oob_tcp_if_include lo ./fails";
    user.boxed(failing).run().exits(3).says("ending the other ranks");
    user.boxed(&format!("debug --rank 0 {MPIRUN} ./absent")).run().says("launcher has failed");
    user.boxed("debug --rank 1 ./app").run().exits(125).says("--rank needs torchrun");

    user.executable("torchrun", "#!/usr/bin/python3\nimport os, subprocess, sys\nfor rank in '01':\n    \
        subprocess.run([os.environ['PYTHON_EXEC'], *sys.argv[1:]], env={**os.environ, 'RANK': rank})");
    user.file("job.py", "import os\nos.getppid()");
    let commands = "--break getppid --ex py-bt --ex 'show environment RANK'";
    let ended =
        user.boxed(&format!("debug --batch --rank 1 {commands} ./torchrun job.py")).succeeds();
    ended.prints("job.py:2").prints("RANK = 1");
    let mut as_module = user.boxed("debug --rank 1 python3 -u -m torch.distributed.run job.py");
    as_module.env("PYTHON_EXEC", "python3").run().exits(125).says("PYTHON_EXEC is set");
    user.boxed("debug --batch ./torchrun --no-python ./app").succeeds().says("attach --rank");
    user.has_nothing_running();
    Ok(())
}

fn a_rank_has_the_terminal(user: User) -> Ready {
    installed(&["mpirun"])?;
    user.compile("app", RANK, &[]);
    let mut terminal =
        Terminal::start(&mut user.boxed(&format!("debug --rank 2 {MPIRUN} ./app 600 x")));
    terminal.shows(PROMPT).press(CTRL_C).shows("Quit").enter("tbreak sleep").enter("run");
    terminal.shows("Temporary breakpoint 1,").shows(PROMPT).enter("continue").shows("Continuing");
    std::thread::sleep(std::time::Duration::from_millis(500));
    terminal.press(CTRL_C).shows("SIGINT").shows(PROMPT).enter("print (int) rank").shows("= 2");
    terminal.enter("quit").shows("(y or n)").enter("y").ends_with(Some(0));
    user.has_nothing_running();
    Ok(())
}

fn attach_takes_the_id_of_any_process(user: User) {
    let source = "#include <unistd.h>\nint answer = 42;
        int main(void) { char byte; return write(1, \"+\", 1) != 1 || read(0, &byte, 1); }";
    user.compile("app", source, &[]);
    // Under Yama, no debugger may attach to a process that is in no box.
    let unboxed = (*PLACE != Some(Place::VirtualMachine)).then(|| user.command("./app"));
    for mut command in unboxed.into_iter().chain([user.boxed("run --toolchain 12 ./app")]) {
        let running = RunningBox::of(&mut command);
        let pid = user.pids_named("app")[0];
        user.cudabox(&format!("attach {pid} --batch --ex 'print answer'"))
            .succeeds()
            .prints("= 42");
        running.release().exits(0);
    }
    user.cudabox("attach 4000000").run().exits(125).says("there is no process 4000000");
    user.has_nothing_running();
}
