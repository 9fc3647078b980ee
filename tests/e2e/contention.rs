//! Tests many launches that compete for GPUs, and launches that are killed at random moments.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::gpus::states;
use crate::lab::CUDABOX;
use crate::lab::engines::Runtime;
use crate::lab::user::{User, entries};
use crate::streams::RunningBox;
use crate::support::run::{Ended, Run};
use crate::support::{Ready, TIMEOUT};
use crate::tests;

tests! {
    DOCKER: [twelve_users_race_for_four_gpus],
    EVERYWHERE: [a_kill_at_any_moment_leaves_nothing_and_loses_nothing],
}

/// Each box keeps its GPU until the test ends it. If a GPU stays idle, the test times out.
fn twelve_users_race_for_four_gpus(mut user: User) -> Ready {
    Runtime::Podman.ready()?;
    user.has_own_queue();
    user.uses_machine("four-free");
    let runtimes = [Runtime::Bwrap; 9].into_iter().chain([Runtime::Docker, Runtime::Podman]);
    let mut users: Vec<_> = runtimes.map(|runtime| user.colleague_on(runtime)).collect();
    let markers = user.directory("markers");
    user.shell("chmod 777 markers").succeeds();
    users.push(user);
    let script = "cd /dev; gpu=$(echo nvidia[0-9]); mkdir $0/$gpu && echo $gpu && \
                  { read line; rmdir $0/$gpu; }";

    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..50 {
        random.shuffle(&mut users);
        let (sender, started) = mpsc::channel();
        for user in &users {
            let mut child = user.script("--wait", script).arg(&markers).start();
            let sender = sender.clone();
            thread::spawn(move || {
                let mut gpu = String::new();
                BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut gpu).unwrap();
                sender.send((gpu, child))
            });
        }
        let (mut waiting, mut holders, mut ending) = (users.len(), BTreeMap::new(), Vec::new());
        while waiting + holders.len() > 0 {
            while holders.len() < 4 && waiting > 0 {
                let (gpu, child) = started.recv_timeout(TIMEOUT).expect("a GPU stays idle");
                assert!(!gpu.is_empty(), "round {round}: {}", Ended::of(child).stderr);
                assert!(holders.insert(gpu, child).is_none(), "round {round}: given twice");
                waiting -= 1;
            }
            for (_, mut child) in holders.extract_if(.., |_, _| random.bool()) {
                child.stdin.take();
                ending.push(child);
            }
        }
        ending.into_iter().for_each(|child| drop(Ended::of(child).exits(0)));
    }
    Ok(())
}

/// By command line: cudabox, init, the runtime's process, and all that `pkill -f cudabox` matches.
const VICTIMS: [fn(&str) -> bool; 4] = [
    |line| line.starts_with(CUDABOX),
    |line| line.starts_with("./init box-init"),
    |line| line.contains("bwrap --") || line.starts_with("box box-keeper"),
    |line| line.contains("cudabox"),
];

fn a_kill_at_any_moment_leaves_nothing_and_loses_nothing(user: User) {
    let moments = match user.runtime {
        Runtime::Bwrap | Runtime::Landlock => 100,
        Runtime::Docker => 50,
        Runtime::Podman => 25,
    };
    let launch = |number: u32| {
        let tmp = if user.runtime == Runtime::Landlock { "$TMPDIR" } else { "/tmp" };
        let script =
            &format!("echo $0 >{tmp}/draft-$0; echo $0 >$TMPDIR/output-$0; touch wrote-$0");
        RunningBox(user.script("", script).arg(number.to_string()).start())
    };
    launch(1000).release().exits(0);
    let began = Instant::now();
    launch(1001).release().exits(0);
    let launch_time = began.elapsed();

    let (mut random, mut slowest) = (fastrand::Rng::with_seed(2), Duration::ZERO);
    for number in 0..moments {
        let running = launch(number);
        sleep(launch_time.mul_f64(random.f64()));
        let is_victim = VICTIMS[number as usize % VICTIMS.len()];
        user.kill_matching(is_victim);
        let killed = Instant::now();
        running.ends();
        user.has_no_process_left();
        slowest = slowest.max(killed.elapsed());
        assert_eq!(states(&user)[1], "free");
    }
    // Printed and not asserted, because a loaded machine may be slow.
    let _ = writeln!(io::stderr(), "slowest clean-up on {:?}: {slowest:.0?}", user.runtime);

    user.boxed("run true").succeeds();
    assert!(entries(user.store().join("sessions")).is_empty());
    user.has_nothing_running();
    let places = entries(user.store().join("kept"));
    let finished = (0..moments).filter(|it| user.home.join(format!("wrote-{it}")).exists());
    for number in finished.chain([1000]) {
        for name in [format!("draft-{number}"), format!("output-{number}")] {
            let found = places.iter().find_map(|place| fs::read_to_string(place.join(&name)).ok());
            assert_eq!(found, Some(format!("{number}\n")), "{name}");
        }
    }
}
