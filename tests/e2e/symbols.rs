//! `debug` and `attach` put off reading large libraries, and must still stop and unwind as bare
//! cuda-gdb does.

use regex::Regex;

use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::mi::Mi;
use crate::support::run::{Ended, Run};
use crate::tests;

tests! {
    EVERYWHERE: [a_large_library_is_not_read_until_it_is_needed],
    ONCE: [
        stops_and_stacks_match_bare_cuda_gdb_12,
        stops_and_stacks_match_bare_cuda_gdb_13,
        an_attached_debugger_has_the_same_stacks,
        an_editor_gets_the_same_stacks,
        the_users_own_settings_turn_it_off,
    ],
}

/// Each library has these functions, with its own name in place of `LIB`.
const LIBRARY: &str = r#"#include <unistd.h>
static inline __attribute__((always_inline)) int LIB_inlined(int value) {
    return *(volatile int *)&value + 1;
}
namespace outer { template <class T> struct LIB_box {
    __attribute__((noinline)) T LIB_method(T value) { return LIB_inlined(value); }
}; }
static __attribute__((constructor)) void LIB_loaded() { getpid(); }
extern "C" int LIB_call(int (*back)(int)) { return back(outer::LIB_box<int>().LIB_method(1)) + 1; }
extern "C" int LIB_wait(int input) { char byte; return read(input, &byte, 1) + 1; }
extern "C" int LIB_crash(int *none) { return *none; }
int LIB_count;
"#;

const SMALL: &str = "int small_back(int value) {
    return value;
}
int small_enter(int (*call)(int (*)(int))) {
    int result = call(small_back);
    return result;
}";

const PROGRAM: &str = "import ctypes, os, sys, threading, time
small = ctypes.CDLL('./libsmall.so')
large = {name: ctypes.CDLL(f'./lib{name} +.so') for name in ['plain', 'lines', 'packed']}
if sys.argv[1] == 'crash': large['plain'].plain_crash(None)
if sys.argv[1] == 'wait': print(end='+', flush=True); sys.exit(large['plain'].plain_wait(0) - 1)
if sys.argv[1] == 'thread':
    threading.Thread(target=large['plain'].plain_wait, args=[os.pipe()[0]], daemon=True).start()
    time.sleep(0.5); small.small_back(0)
if sys.argv[1] == 'exec': os.execv(sys.executable, [sys.executable, 'job.py', 'calls'])
for name, library in large.items(): small.small_enter(library[name + '_call'])
";

/// The program's argument, and cuda-gdb's commands.
const SESSIONS: [(&str, &str); 24] = [
    ("calls", "break plain_call; run; bt"),
    ("calls", "break plain_loaded; run; bt"),
    ("calls", "break outer::plain_box<int>::plain_method(int); run; bt"),
    ("calls", "break lines.cpp:3; run; bt"),
    ("calls", "break lines_inlined; run; bt"),
    ("calls", "break -source packed.cpp -line 3; run; bt"),
    ("calls", "tbreak small_enter; run; break plain_method; continue; bt"),
    ("calls", "tbreak small_enter; run; tbreak lines.cpp:6; continue; bt"),
    ("calls", "tbreak small_enter; run; rbreak ^plain_c; continue; bt"),
    ("calls", "break small_back; run; up; up; continue; bt"),
    ("calls", "tbreak small_back; run; finish; finish; next; bt"),
    ("calls", "break small_enter; run; step; continue; step; bt"),
    ("calls", "break plain_call; run; run; continue; run; bt"),
    ("calls", "break small_back; run; up 2; info functions ^plain_c; frame; finish; bt"),
    ("calls", "break small_back; run; up 2; break lines_call; frame; delete 1; continue; bt"),
    ("calls", "tbreak small_enter; run; break +1; continue; bt"),
    ("calls", "dprintf lines_call,\"#printed\\n\"; break packed_call; run; bt"),
    ("calls", "tbreak small_enter; run; break small_back if (int) lines_count == 0; continue; bt"),
    ("calls", "break small_back if $_caller_is(\"lines_call\"); run; info stack"),
    ("calls", "break small_back; run; frame level 2; frame apply all output 1; bt"),
    ("calls", "tbreak small_enter; run; until lines.cpp:6; bt"),
    ("exec", "break lines_method; run; bt"),
    ("crash", "run; bt"),
    ("thread", "break small_back; run; thread apply all bt"),
];

fn build(user: &User) {
    // A large table of symbols, with no code to compile.
    user.file("many.s", ".altmacro\n.macro one n\nunused\\n:\n.endm\n.set i, 0\n.rept 20000\none %i\n.set i, i + 1\n.endr\n.section .note.GNU-stack");
    for (name, flags) in [("plain", "-O1"), ("lines", "-g"), ("packed", "-g -gz")] {
        user.file(format!("{name}.cpp"), LIBRARY.replace("LIB", name));
        user.shell(&format!("c++ -shared -fPIC {flags} {name}.cpp many.s -o 'lib{name} +.so'"))
            .succeeds();
    }
    user.compile("libsmall.so", SMALL, &["-shared", "-fPIC"]);
    user.file("job.py", PROGRAM);
}

fn as_options(commands: &str) -> String {
    commands.split("; ").map(|command| format!("--ex '{command}' ")).collect()
}

/// The lines that say where the program has stopped, without the addresses, which vary. A pointer
/// into an unread library has no name beside it, so those names are left out too.
fn places(ended: &Ended) -> Vec<String> {
    let is_place = Regex::new(r"^#|reakpoint [0-9.]+, |^0x|^[0-9]+\t").unwrap();
    let address = Regex::new("0x[0-9a-f]+(?: <[a-z_]+>)?").unwrap();
    let lines = ended.stdout.lines().filter(|line| is_place.is_match(line));
    lines.map(|line| address.replace_all(line, "ADDRESS").into()).collect()
}

fn stops_and_stacks_match(user: &User, toolchain: u32) {
    build(user);
    for (mode, commands) in SESSIONS {
        let rest = format!("--batch {}", as_options(commands));
        let own =
            user.boxed(&format!("debug --toolchain {toolchain} {rest} python3 job.py {mode}"));
        let bare = format!("cuda-gdb -ex 'set breakpoint pending on' {rest} --args python3 job.py");
        let bare = user.boxed(&format!("run --toolchain {toolchain} {bare} {mode}"));
        let [own, bare] = [own, bare].map(|mut command| command.run().never_shows("Exception"));
        assert!(bare.stdout.contains("#2 "), "{commands}: {}", bare.stdout);
        assert_eq!(places(&own), places(&bare), "{commands}");
    }
}

fn stops_and_stacks_match_bare_cuda_gdb_12(user: User) {
    stops_and_stacks_match(&user, 12);
}

fn stops_and_stacks_match_bare_cuda_gdb_13(user: User) {
    stops_and_stacks_match(&user, 13);
}

/// The names of the test's libraries that cuda-gdb has not read at a stop in the small one.
fn unread(user: &User, commands: &str) -> Vec<String> {
    let commands = as_options(&format!("{commands}info sharedlibrary"));
    let ended =
        user.boxed(&format!("debug --batch --break small_enter {commands} job.py calls")).run();
    let ended = ended.prints("Breakpoint 1, small_enter");
    let line = Regex::new(r"(?m) No +.*/lib(\w+) \+\.so$").unwrap();
    line.captures_iter(&ended.stdout).map(|parts| parts[1].into()).collect()
}

fn a_large_library_is_not_read_until_it_is_needed(user: User) {
    build(&user);
    assert_eq!(unread(&user, "bt; "), ["plain", "lines"]);
    assert_eq!(unread(&user, "break plain_call; "), ["lines"]);
    assert_eq!(unread(&user, "break lines.cpp:3; run; "), ["plain"]);
}

fn the_users_own_settings_turn_it_off(user: User) {
    build(&user);
    user.file(".cuda-gdbinit", "define hook-stop\necho my hook\\n\nend\n");
    assert_eq!(unread(&user, ""), [""; 0]);
    user.file(".cuda-gdbinit", "");
    assert_eq!(unread(&user, "").len(), 2);
    assert_eq!(unread(&user, "source .cuda-gdbinit; run; "), [""; 0]);
}

fn an_attached_debugger_has_the_same_stacks(user: User) {
    build(&user);
    let running =
        RunningBox::of(&mut user.boxed("run --toolchain 12 --name job python3 job.py wait"));
    let attach = |options: &str| user.cudabox(&format!("attach job --batch {options}")).succeeds();
    attach("--ex 'info sharedlibrary plain'").prints(" No ");
    let own = attach("--ex bt --ex py-bt").prints("plain_wait").prints("<module> at");
    let bare = attach("--ex sharedlibrary --ex bt --ex py-bt");
    assert_eq!(places(&own), places(&bare));
    for command in ["info stack", "frame level 1", "frame apply all output 1"] {
        attach(&format!("--ex '{command}'")).prints("plain_wait");
    }
    running.release().exits(0);
}

fn an_editor_gets_the_same_stacks(user: User) {
    build(&user);
    let mut mi = Mi::start(&mut user.cudabox("shim --"));
    mi.send("-file-exec-and-symbols python3").send("-exec-arguments job.py thread");
    mi.send("-break-insert -f small_back").send("-exec-run").shows("breakpoint-hit");
    mi.send("-stack-list-frames --thread 2").shows("func=\"plain_wait\"");
    mi.send("-break-insert -f plain_call").send("-exec-arguments job.py calls");
    mi.send("-exec-run").shows("func=\"plain_call\"");
    mi.send("-break-delete").send("-break-insert small_enter").send("-exec-run");
    mi.shows("func=\"small_enter\"").send("-file-list-shared-libraries plain");
    mi.shows("symbols-loaded=\"0\"").send("-gdb-exit");
    Ended::of(mi.child).exits(0);
}
