//! `debug` and `attach` against the same cuda-gdb alone, in a Triton kernel under PyTorch.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::lab::engines::installed;
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::symbols::pinned_debugger;
use crate::table::{medians, ratio};

const CUDABOX: &str = env!("CARGO_BIN_EXE_cudabox");
const ROUNDS: usize = 3;

/// A measure is given a directory that has `spin.py`, and a series of cuda-gdb.
type Measure = fn(&Path, u32);

pub const MEASURES: [(&str, u32, Measure); 4] = [
    ("kernel-12", 12, launch),
    ("kernel-13", 13, launch),
    ("attach-12", 12, attach),
    ("attach-13", 13, attach),
];

pub fn run(series: u32, measure: Measure) -> Ready {
    installed(&["nvidia-smi", "torchrun"])?;
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(directory.path().join("spin.py"), include_str!("spin.py")).unwrap();
    measure(directory.path(), series);
    Ok(())
}

fn command(directory: &Path, line: &str) -> Command {
    let argv = shlex::split(line).unwrap();
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(directory).env("TMPDIR", directory);
    command
}

/// Times a session, which must show the kernel.
fn session(mut command: Command) -> impl FnMut() -> f64 {
    move || {
        let began = Instant::now();
        command.run().prints("spin.py:").prints("take");
        began.elapsed().as_secs_f64()
    }
}

fn box_options(series: u32) -> String {
    format!("--runtime bwrap --toolchain {series} --gpu 0 --share")
}

fn launch(directory: &Path, series: u32) {
    let (options, debugger) = (box_options(series), pinned_debugger(series));
    let own = format!("{CUDABOX} debug {options} --batch --break spin.py:10 python3 spin.py");
    let commands = "-ex 'set breakpoint pending on' -ex 'break spin.py:10' -ex run";
    let bare = format!("{debugger} --batch {commands} --args python3 spin.py");
    let [own, bare] = medians(ROUNDS, [own, bare].map(|it| session(command(directory, &it))));
    ratio(&format!("launch to a Triton kernel, with cuda-gdb {series}"), own, bare, 0.45);
}

fn attach(directory: &Path, series: u32) {
    let (options, name) = (box_options(series), format!("bench-{series}"));
    let boxed = format!("{CUDABOX} run --name {name} {options} python3 spin.py");
    let mut jobs = [&*boxed, "python3 spin.py"].map(|it| command(directory, it).start());
    jobs.iter_mut().for_each(|it| it.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap());
    let commands = "--batch --ex 'info cuda kernels' --ex 'backtrace 1'";
    let own = format!("{CUDABOX} attach {commands} {name}");
    let bare = format!("{} {commands} -p {}", pinned_debugger(series), jobs[1].id());
    let [own, bare] = medians(ROUNDS, [own, bare].map(|it| session(command(directory, &it))));
    ratio(&format!("attach to a PyTorch job, with cuda-gdb {series}"), own, bare, 0.15);
    for mut job in jobs {
        job.kill().unwrap();
        Ended::of(job);
    }
}
