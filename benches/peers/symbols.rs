//! `debug` against the same cuda-gdb alone, to a breakpoint on the host. This needs no GPU.

use std::process::Command;

use crate::support::Ready;
use crate::support::run::Run;
use crate::table::{ratio, timed};

const CUDABOX: &str = env!("CARGO_BIN_EXE_cudabox");
const PROGRAM: &str = "import ctypes, torch
ctypes.CDLL('./libsmall.so').twice(2)
torch.ones(3).cumsum(0)";

/// What is measured, the breakpoint, the program, the number of rounds, and the target.
const SESSIONS: [(&str, &str, &str, usize, f64); 4] = [
    ("a small library after `import torch`", "twice", "python3 job.py", 5, 0.45),
    ("libtorch itself", "at::_ops::cumsum::call", "python3 job.py", 5, 1.05),
    ("a small library after `import jax`", "twice", "python3 job_jax.py", 5, 1.05),
    ("a small C++ program", "main", "./small", 31, 1.05),
];

pub fn measure() -> Ready {
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    let command = |line: &str| {
        let argv = shlex::split(line).unwrap();
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).current_dir(&directory).env("TMPDIR", directory.path());
        command
    };
    let has_modules = command("python3 -c 'import jax, torch'").run().status == Some(0);
    has_modules.then_some(()).ok_or("needs PyTorch and JAX")?;
    for (name, text) in [
        ("job.py", PROGRAM),
        ("job_jax.py", "import ctypes, jax\nctypes.CDLL('./libsmall.so').twice(2)"),
        ("small.c", "int twice(int value) { return 2 * value; }"),
        ("small.cpp", "#include <iostream>\nint main() { std::cout << 1; }"),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    command("cc -g -shared -fPIC small.c -o libsmall.so").succeeds();
    command("c++ -g small.cpp -o small").succeeds();

    for series in [12, 13] {
        let options = format!("--no-gpu --runtime bwrap --toolchain {series}");
        let debugger = pinned_debugger(series);
        for (name, location, program, rounds, target) in SESSIONS {
            let own = format!("{CUDABOX} debug {options} --batch --break {location} {program}");
            let commands =
                format!("-ex 'set breakpoint pending on' -ex 'break {location}' -ex run");
            let bare = format!("{debugger} --batch {commands} --args {program}");
            let [own, bare] = timed(rounds, [command(&own), command(&bare)]);
            ratio(&format!("a breakpoint in {name}, with cuda-gdb {series}"), own, bare, target);
        }
    }
    Ok(())
}

/// Fetches the pinned cuda-gdb of a series, and returns its path.
pub fn pinned_debugger(series: u32) -> String {
    let run = |options: &[&str]| {
        let toolchain = format!("--toolchain={series}");
        let mut command = Command::new(CUDABOX);
        command.args(["run", "--no-gpu", &toolchain]).args(options).arg("true").succeeds().stdout
    };
    run(&[]);
    let plan = run(&["--dry-run"]);
    let debugger = plan.lines().find_map(|it| it.strip_prefix("debugger ")).unwrap();
    debugger.split_whitespace().next().unwrap().into()
}
