//! Nothing outlives a session, however it ends.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::lab::user::{User, entries};
use crate::streams::Held;
use crate::support::run::Run;
use crate::tests;

tests! {
    EVERYWHERE: [
        a_daemon_ends_with_the_command,
        nothing_is_left_after_a_signal,
        nothing_is_left_after_a_signal_during_start_up,
        a_killed_sessions_files_are_kept_by_the_next_launch,
    ],
    ONCE: [nothing_is_left_without_a_box_either],
}

/// A process that has left its session and ignores every polite signal.
const DAEMON: &str = "(trap '' TERM HUP INT; setsid sleep 600 </dev/null >/dev/null 2>&1 &)";

fn a_daemon_ends_with_the_command(user: User) {
    user.script("", DAEMON).succeeds();
    assert_eq!(user.containers(), [""; 0]);
    assert!(!user.processes().concat().contains("sleep"));
    assert!(entries(user.store().join("sessions")).is_empty());
}

const SIGNALS: [(Signal, Option<i32>); 3] =
    [(Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::KILL, None)];

fn leaves_nothing_after_each_signal(user: &User, runtime: &str) {
    for (signal, status) in SIGNALS {
        let mut command = user.cudabox(&format!("run --runtime {runtime} sh -c"));
        let held = Held::of(command.arg(format!("{DAEMON}; printf +; sleep 600")));
        assert!(user.processes().concat().contains("sleep 600"));
        held.signal(signal);
        assert_eq!(held.ends().status, status);
        user.is_left_with_nothing_running();
    }
}

fn nothing_is_left_after_a_signal(user: User) {
    leaves_nothing_after_each_signal(&user, user.runtime.name());
}

fn nothing_is_left_without_a_box_either(user: User) {
    leaves_nothing_after_each_signal(&user, "none");
}

fn nothing_is_left_after_a_signal_during_start_up(user: User) {
    user.boxed("run true").succeeds();
    let began = Instant::now();
    user.boxed("run true").succeeds();
    let whole = began.elapsed();
    let mut random = fastrand::Rng::with_seed(2);
    for (signal, _) in SIGNALS[..2].iter().copied().cycle().take(8) {
        let held = Held(user.boxed("run sleep 600").start());
        sleep(Duration::from_secs_f64(whole.as_secs_f64() * random.f64()));
        held.signal(signal);
        held.ends();
        user.is_left_with_nothing_running();
    }
    user.boxed("run true").succeeds().never_shows("kept");
    assert!(entries(user.store().join("sessions")).is_empty());
}

fn a_killed_sessions_files_are_kept_by_the_next_launch(user: User) {
    let input = user.file(user.in_tmp("input"), "");
    let held = Held::of(user.script("", "echo work >/tmp/draft; printf +; sleep 600").arg(input));
    user.boxed("run true").succeeds().never_shows("kept");
    held.signal(Signal::KILL);
    held.ends();
    user.is_left_with_nothing_running();

    user.boxed("run true").succeeds().says("of a killed session: 1 file (5 B) in /var/tmp/");
    let kept = entries(user.store().join("kept"));
    assert_eq!(std::fs::read_to_string(kept[0].join("draft")).unwrap(), "work\n");
}
