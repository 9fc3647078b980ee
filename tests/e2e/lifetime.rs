//! Nothing outlives a session, however it ends.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::gpus::states;
use crate::lab::engines::Runtime;
use crate::lab::user::{User, entries};
use crate::streams::RunningBox;
use crate::support::eventually;
use crate::support::run::Run;
use crate::tests;

tests! {
    WITH_NAMESPACES: [
        a_killed_sessions_files_are_kept_by_the_next_launch,
        the_session_survives_the_death_of_the_runtimes_process,
    ],
    EVERYWHERE: [
        a_daemon_ends_with_the_command,
        nothing_is_left_after_a_signal,
        nothing_is_left_after_a_signal_during_start_up,
        nothing_is_left_after_init_is_killed,
        nothing_is_left_after_every_cudabox_process_is_killed,
    ],
    ONCE: [nothing_is_left_without_a_box_either, the_callers_other_children_survive_a_killed_init],
    BWRAP: [the_lease_lasts_until_the_orphans_of_a_killed_init_are_dead],
}

/// A process that has left its session and ignores the usual signals.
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
        let running = RunningBox::of(command.arg(format!("{DAEMON}; printf +; sleep 600")));
        assert!(user.processes().concat().contains("sleep 600"));
        running.signal(signal);
        assert_eq!(running.ends().status, status);
        user.has_nothing_running();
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
        let running = RunningBox(user.boxed("run sleep 600").start());
        sleep(Duration::from_secs_f64(whole.as_secs_f64() * random.f64()));
        running.signal(signal);
        running.ends();
        user.has_nothing_running();
    }
    user.boxed("run true").succeeds().never_shows("kept");
    assert!(entries(user.store().join("sessions")).is_empty());
}

fn a_killed_sessions_files_are_kept_by_the_next_launch(user: User) {
    let script = "echo work | tee $TMPDIR/draft >/tmp/draft; printf +; sleep 600";
    let running = RunningBox::of(&mut user.script("", script));
    user.boxed("run true").succeeds().never_shows("kept");
    running.signal(Signal::KILL);
    running.ends();
    user.has_nothing_running();

    let next = user.boxed("run true").succeeds();
    next.says("/tmp of a killed session: 1 file (5 B) in /var/tmp/").says("TMPDIR of a killed");
    for kept in <[_; 2]>::try_from(entries(user.store().join("kept"))).unwrap() {
        assert_eq!(std::fs::read_to_string(kept.join("draft")).unwrap(), "work\n");
    }
}

/// A session that has left a daemon and a file in its `TMPDIR`, and waits for its input to close.
fn busy_session(user: &User, runtime: &str) -> RunningBox {
    let script = format!("{DAEMON}; echo work >$TMPDIR/draft-$$; printf +; read line; exit 7");
    RunningBox::of(user.cudabox(&format!("run --runtime {runtime} sh -c")).arg(script))
}

fn is_init(command_line: &str) -> bool {
    ["./init box-init", "box box-init"].iter().any(|start| command_line.starts_with(start))
}

#[track_caller]
fn assert_nothing_is_left(user: &User) {
    user.has_nothing_running();
    assert_eq!(states(user)[1], "free");
    assert!(entries(user.store().join("sessions")).is_empty());
}

fn nothing_is_left_after_init_is_killed(user: User) {
    let running = busy_session(&user, user.runtime.name());
    assert_eq!(user.kill_matching(is_init), 1);
    running.ends().exits(125).says("its init was killed").says("1 file (5 B)");
    assert!(!user.processes().concat().contains("sleep"));
    assert_nothing_is_left(&user);
}

fn the_session_survives_the_death_of_the_runtimes_process(user: User) {
    let running = busy_session(&user, user.runtime.name());
    let is_runtime = |line: &str| line.contains("bwrap --") || line.starts_with("box box-keeper");
    assert_eq!(user.kill_matching(is_runtime), 1);
    assert_eq!(states(&user)[1], "leased");
    running.release().exits(7).says("1 file (5 B)");
    assert_nothing_is_left(&user);
}

fn nothing_is_left_after_every_cudabox_process_is_killed(user: User) {
    let running = busy_session(&user, user.runtime.name());
    assert!(user.kill_matching(|line| line.contains("cudabox")) >= 1);
    assert_eq!(running.ends().status, None);
    user.has_no_process_left();
    user.boxed("run true").succeeds().says("of a killed session: 1 file (5 B)");
    assert_nothing_is_left(&user);
}

fn the_lease_lasts_until_the_orphans_of_a_killed_init_are_dead(user: User) {
    let running = busy_session(&user, Runtime::Bwrap.name());
    running.signal(Signal::STOP);
    user.kill_matching(is_init);
    eventually("init is dead", || !user.processes().concat().contains("box-init"));
    assert!(user.processes().concat().contains("sleep 600"));
    assert_eq!(states(&user)[1], "leased");
    running.signal(Signal::CONT);
    running.ends().exits(125);
    assert_nothing_is_left(&user);
}

/// After `exec`, the shell's background job is a child of cudabox.
fn the_callers_other_children_survive_a_killed_init(user: User) {
    for runtime in [user.runtime.name(), "none"] {
        let job = format!("{DAEMON}; printf +; read line");
        let launch =
            "setsid sleep 700 >/dev/null 2>&1 & exec cudabox run --runtime $0 sh -c \"$1\"";
        let running = RunningBox::of(user.shell(launch).args([runtime, &job]));
        user.kill_matching(is_init);
        running.ends().exits(125);
        assert_eq!(user.processes(), ["sleep 700 "]);
        user.kill_matching(|_| true);
        user.has_no_process_left();
    }
}
