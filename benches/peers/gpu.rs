//! cuda-gdb and a kernel on a real GPU, in a box and bare.

use std::process::Command;
use std::time::Duration;

use crate::lab::engines::installed;
use crate::support::Ready;
use crate::table::{medians, ratio, timed_apart};

const WORKLOADS: &str = include_str!("workloads.cu");

pub fn measure() -> Ready {
    installed(&["nvcc", "cuda-gdb"])?;
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(directory.path().join("workloads.cu"), WORKLOADS).unwrap();
    let command = |program: &str, line: &str| {
        let mut command = Command::new(program);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(&directory)
            .env("TMPDIR", directory.path());
        command
    };
    let cudabox = |verb: &str, line: &str| {
        command(
            env!("CARGO_BIN_EXE_cudabox"),
            &format!("{verb} --runtime bwrap --toolchain host --gpu 0 {line}"),
        )
    };
    if !cudabox("run", "true").output().unwrap().status.success() {
        return Err("GPU 0 is not free".into());
    }
    for flags in ["-g -G -o slow", "-O3 -o fast"] {
        assert!(
            command("nvcc", &format!("-arch=native {flags} workloads.cu"))
                .status()
                .unwrap()
                .success()
        );
    }
    let debug = |commands: &str| {
        let line = format!("--batch --ex 'tbreak spin' --ex run {commands} ./slow");
        [cudabox("debug", &line), command("cuda-gdb", &line)]
    };
    let [own, bare] = timed_apart(61, Duration::from_millis(500), debug("--ex continue"));
    ratio("launch, kernel breakpoint and exit, against bare cuda-gdb", own, bare, 1.05);

    // These two time themselves, so that the launch is not counted again.
    let steps = "--ex 'python import time; began = time.time()' --ex 'stepi 200' --ex 'python print(\"seconds\", time.time() - began)'";
    let [own, bare] = medians(3, debug(steps).map(self_timed));
    ratio("200 single steps in a kernel", own, bare, 1.02);
    let [own, bare] =
        medians(7, [cudabox("run", "./fast copy"), command("./fast", "copy")].map(self_timed));
    ratio("a bandwidth-bound kernel", own, bare, 1.02);
    Ok(())
}

fn self_timed(mut command: Command) -> impl FnMut() -> f64 {
    move || {
        let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let seconds = output.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok());
        seconds.unwrap_or_else(|| panic!("{command:?} gave no time:\n{output}"))
    }
}
