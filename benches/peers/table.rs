//! Times commands against one another, and prints a Markdown table.
#![expect(clippy::print_stdout, reason = "the table is the benchmark's output")]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::Ready;

pub fn heading() {
    println!(
        "| measure | cudabox | peer | ratio | target | met |\n| --- | --- | --- | --- | --- | --- |"
    );
}

pub fn or_skipped(name: &str, outcome: Ready) {
    if let Err(missing) = outcome {
        println!("| {name} | skipped: {missing} | | | | |");
    }
}

pub fn ratio(name: &str, own: f64, peer: f64, target: f64) {
    println!("| {name} | {} | {target} | {} |", compared(own, peer), met(own / peer <= target));
}

/// A ratio that has no target.
pub fn aside(name: &str, own: f64, peer: f64) {
    println!("| {name} | {} | | |", compared(own, peer));
}

/// `own` and `peer` are in seconds.
fn compared(own: f64, peer: f64) -> String {
    format!("{:.1} ms | {:.1} ms | {:.3}", own * 1000.0, peer * 1000.0, own / peer)
}

pub fn amount(name: &str, own: f64, unit: &str, target: f64) {
    println!("| {name} | {own:.1} {unit} | | | {target} {unit} | {} |", met(own <= target));
}

fn met(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}

/// The median of each, taken in turns so that drift hits all alike.
pub fn medians<const N: usize>(rounds: usize, mut samplers: [impl FnMut() -> f64; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        samples.iter_mut().zip(&mut samplers).for_each(|(all, sample)| all.push(sample()));
    }
    samples.map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[rounds / 2]
    })
}

/// The median seconds that each command takes from start to exit, once warm.
pub fn timed<const N: usize>(rounds: usize, commands: [Command; N]) -> [f64; N] {
    timed_apart(rounds, Duration::ZERO, commands)
}

/// With a pause before each, so that none pays for what the one before has left to the driver.
pub fn timed_apart<const N: usize>(
    rounds: usize,
    pause: Duration,
    commands: [Command; N],
) -> [f64; N] {
    let sampler = |mut command: Command| {
        command.stdin(Stdio::null()).output().unwrap();
        move || {
            std::thread::sleep(pause);
            let began = Instant::now();
            let ended = command.output().unwrap();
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
