//! `why` and `stacks` on a PyTorch training loop, on a real GPU.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::lab::engines::installed;
use crate::support::Ready;
use crate::support::run::Run;
use crate::table::{amount, medians, ratio};

const CUDABOX: &str = env!("CARGO_BIN_EXE_cudabox");
const BOX: &str = "--runtime bwrap --toolchain host --gpu 0 --share";
/// compute-sanitizer is stopped once it has taken this many times as long as `why`.
const PATIENCE: u32 = 6;

/// A command that runs `training.py`. It is ended when this is dropped.
struct Training {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Training {
    fn start(directory: &Path, line: &str) -> Self {
        let argv = shlex::split(line).unwrap();
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).current_dir(directory).process_group(0);
        let streams = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = streams.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn reaches(&mut self, word: &str) {
        assert!(self.output.any(|line| line.unwrap() == word), "the program never printed {word}");
    }

    fn step_seconds(&mut self) -> f64 {
        writeln!(self.child.stdin.as_ref().unwrap(), "15").unwrap();
        self.output.next().unwrap().unwrap().parse().unwrap()
    }
}

impl Drop for Training {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait().unwrap();
    }
}

/// A measure is given a directory that has `training.py`.
type Measure = fn(&Path);

pub const MEASURES: [(&str, Measure); 3] =
    [("step", cost_of_a_step), ("stacks", stacks_of_eight_ranks), ("fault", time_to_the_report)];

pub fn run(measure: Measure) -> Ready {
    installed(&["compute-sanitizer", "python3", "torchrun"])?;
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(directory.path().join("training.py"), include_str!("training.py")).unwrap();
    measure(directory.path());
    Ok(())
}

fn cost_of_a_step(directory: &Path) {
    let starters =
        [format!("{CUDABOX} why {BOX}"), format!("{CUDABOX} why --async {BOX}"), "python3".into()];
    let start = |size| {
        let start = |starter| Training::start(directory, &format!("{starter} training.py {size}"));
        (size, starters.each_ref().map(start))
    };
    let mut sizes = ["small", "large"].map(start);
    sizes.iter_mut().flat_map(|(_, loops)| loops).for_each(|it| it.reaches("ready"));
    for (size, loops) in &mut sizes {
        let [blocking, unblocked, plain] =
            medians(9, loops.each_mut().map(|it| move || it.step_seconds()));
        ratio(&format!("a {size} training step under `why`"), blocking, plain, 1.6);
        ratio(&format!("a {size} training step under `why --async`"), unblocked, plain, 1.03);
    }
}

fn stacks_of_eight_ranks(directory: &Path) {
    let ranks = "torchrun --standalone --nproc-per-node 8 training.py small 1000000";
    let mut job = Training::start(directory, &format!("{CUDABOX} run --name bench {BOX} {ranks}"));
    (0..8).for_each(|_| job.reaches("ready"));
    let stacks = || {
        let began = Instant::now();
        let ended = Command::new(CUDABOX).args(["stacks", "bench"]).succeeds();
        ended.prints("training.py").never_shows("are not known");
        began.elapsed().as_secs_f64()
    };
    let [seconds] = medians(3, [stacks]);
    amount("`stacks` on 8 PyTorch processes", seconds, "s", 3.0);
}

fn time_to_the_report(directory: &Path) {
    let (program, began) = ("python3 training.py small 200", Instant::now());
    let mut why = Training::start(directory, &format!("{CUDABOX} why --report r {BOX} {program}"));
    why.reaches("fault");
    let until_fault = began.elapsed();
    why.child.wait().unwrap();
    let own = began.elapsed();
    assert!(std::fs::read_to_string(directory.join("r")).unwrap().contains(r#""assert""#));
    amount("from the fault to the report", (own - until_fault).as_secs_f64(), "s", 2.0);

    let began = Instant::now();
    let mut peer = Training::start(directory, &format!("compute-sanitizer {program}"));
    while peer.child.try_wait().unwrap().is_none() && began.elapsed() < own * PATIENCE {
        std::thread::sleep(Duration::from_millis(50));
    }
    let stopped = if began.elapsed() < own * PATIENCE { "" } else { ", which was stopped" };
    let name = format!("a fault at step 200, against compute-sanitizer{stopped}");
    ratio(&name, own.as_secs_f64(), began.elapsed().as_secs_f64(), 0.2);
}
