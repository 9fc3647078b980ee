//! Measures what leases and the queue cost when many sessions run or wait at once.

use std::fs;
use std::io::Read;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::lab::user::{User, entries};
use crate::launches::Measure;
use crate::support::run::{Ended, Run};
use crate::support::{Ready, eventually};
use crate::table::{amount, medians, ratio, timed};

pub const MEASURES: [(&str, Measure); 3] = [
    ("beside 64 boxes", beside_many_boxes),
    ("64 launches at once", many_at_once),
    ("128 waiters", many_waiters),
];

/// Starts a box that prints one byte, and then runs until its standard input is closed.
fn start_box(user: &User, options: &str) -> Child {
    user.script(options, "printf +; read line; :").start()
}

fn wait_until_running(child: &mut Child) {
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

fn finish(children: impl IntoIterator<Item = Child>) {
    children.into_iter().for_each(|child| drop(Ended::of(child).exits(0)));
}

/// The 64 boxes share three of the four GPUs. They are started anew in each round, so that a change
/// in the machine's speed affects both sides.
fn beside_many_boxes(user: &User) -> Ready {
    let sample = |options: &str, box_count: u32| {
        let start = |number| start_box(user, &format!("--share --gpu {}", number % 3));
        let mut boxes: Vec<_> = (0..box_count).map(start).collect();
        boxes.iter_mut().for_each(wait_until_running);
        let [seconds] = timed(21, [user.boxed(&format!("run {options} true"))]);
        finish(boxes);
        seconds
    };
    for (name, options) in [
        ("`run true` beside 64 boxes, against alone", ""),
        ("the same with `--share`, on a GPU that 22 of them hold", "--share --gpu 0"),
    ] {
        let [beside, alone] = medians(7, [64, 0].map(|count| move || sample(options, count)));
        ratio(name, beside, alone, 1.2);
    }
    Ok(())
}

fn many_at_once(user: &User) -> Ready {
    let sampler = |option: &'static str| {
        move || {
            let began = Instant::now();
            finish([(); 64].map(|()| user.boxed(&format!("run {option} true")).start()));
            began.elapsed().as_secs_f64()
        }
    };
    let [shared, queued, no_gpu] = medians(7, ["--share", "--wait", "--no-gpu"].map(sampler));
    ratio("64 launches at once with `--share`, against `--no-gpu`", shared, no_gpu, 1.5);
    ratio("the same with `--wait`, on four GPUs", queued, no_gpu, 1.5);
    Ok(())
}

fn many_waiters(user: &User) -> Ready {
    let mut holders = [(); 4].map(|()| start_box(user, ""));
    holders.iter_mut().for_each(wait_until_running);
    // Each waiter prints its position when it has joined the queue, so the order is known.
    let enqueue = |_| {
        let mut waiter = start_box(user, "--wait");
        waiter.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        waiter
    };
    let mut waiters: Vec<_> = (0..128).map(enqueue).collect();
    eventually("all are waiting", || {
        user.cudabox("ps").succeeds().stdout.matches(" waiting ").count() == waiters.len()
    });

    let (began, before) = (Instant::now(), cpu_seconds(&waiters));
    sleep(Duration::from_secs(10));
    let cores = (cpu_seconds(&waiters) - before) / began.elapsed().as_secs_f64();
    amount("128 idle waiters, in total", cores * 100.0, "% of a core", 5.0);

    // One GPU passes down the queue. The pause lets each waiter slow down to its idle polling.
    let [mut holder, others @ ..] = holders;
    let mut slowest = Duration::ZERO;
    for mut next in waiters.drain(..15) {
        sleep(Duration::from_millis(fastrand::u64(500..600)));
        let released = Instant::now();
        holder.stdin.take();
        wait_until_running(&mut next);
        slowest = slowest.max(released.elapsed());
        finish([std::mem::replace(&mut holder, next)]);
    }
    let name = "from one command's end to the next waiter's command, slowest of 15";
    amount(name, slowest.as_secs_f64() * 1000.0, "ms", 100.0);
    finish(others.into_iter().chain([holder]).chain(waiters));
    Ok(())
}

/// The processor time of every thread of these processes. `schedstat` counts it in nanoseconds,
/// while the ticks in `stat` are too coarse for a process that only wakes briefly.
fn cpu_seconds(children: &[Child]) -> f64 {
    let threads = children.iter().flat_map(|child| entries(format!("/proc/{}/task", child.id())));
    let nanoseconds = threads.map(|thread| {
        let schedstat = fs::read_to_string(thread.join("schedstat")).unwrap();
        schedstat.split(' ').next().unwrap().parse::<f64>().unwrap()
    });
    nanoseconds.sum::<f64>() / 1e9
}
