//! Times commands against one another, and prints a Markdown table.
#![expect(clippy::print_stdout, reason = "the table is the benchmark's output")]

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::Ready;

pub fn heading() {
    println!(
        "| measure | cudabox | peer | ratio | target | met |\n| --- | --- | --- | --- | --- | --- |"
    );
}

pub fn or_skipped(name: &str, outcome: Ready) {
    if let Err(lack) = outcome {
        println!("| {name} | skipped: {lack} | | | | |");
    }
}

/// `own` and `peer` are in seconds.
pub fn ratio(name: &str, own: f64, peer: f64, target: f64) {
    let (ratio, [own, peer]) = (own / peer, [own, peer].map(|seconds| seconds * 1000.0));
    println!(
        "| {name} | {own:.1} ms | {peer:.1} ms | {ratio:.3} | {target} | {} |",
        met(ratio <= target)
    );
}

pub fn amount(name: &str, own: f64, unit: &str, target: f64) {
    println!("| {name} | {own:.1} {unit} | | | {target} {unit} | {} |", met(own <= target));
}

fn met(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}

/// The median of each, taken in turns so that drift hits all alike. The first round only warms up.
pub fn medians<const N: usize>(rounds: usize, mut samplers: [impl FnMut() -> f64; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..=rounds {
        samples.iter_mut().zip(&mut samplers).for_each(|(all, sample)| all.push(sample()));
    }
    samples.map(|mut all| {
        all[1..].sort_by(f64::total_cmp);
        all[1 + rounds / 2]
    })
}

/// The median seconds that each command takes from start to exit.
pub fn timed<const N: usize>(rounds: usize, commands: [Command; N]) -> [f64; N] {
    let sampler = |mut command: Command| {
        move || {
            let began = Instant::now();
            let ended = command.stdin(Stdio::null()).output().unwrap();
            let seconds = began.elapsed().as_secs_f64();
            assert!(
                ended.status.success(),
                "{command:?}: {}",
                String::from_utf8_lossy(&ended.stderr)
            );
            seconds
        }
    };
    medians(rounds, commands.map(sampler))
}
