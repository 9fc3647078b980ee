//! Heavy load, and a machine that fails mid-session. Each case works, or gives one clear error.

use std::fs;
use std::io::Read;

use rustix::process::{Signal, kill_process};

use crate::gpus::states;
use crate::lab::confined::{PLACE, Place};
use crate::lab::engines::Runtime;
use crate::lab::user::{User, entries};
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::support::terminal::Terminal;
use crate::{needs_root, tests};

tests! {
    EVERYWHERE: [many_launches_at_once, ten_thousand_arguments, an_output_that_closes_early],
    ONCE: [five_hundred_in_a_row_leave_nothing, a_home_that_is_missing_or_read_only],
    DOCKER: [dockers_daemon_dies_mid_session],
    PODMAN: [podmans_service_dies_mid_session],
}

#[track_caller]
fn has_nothing_left(user: &User) {
    user.has_nothing_running();
    assert_eq!(user.shell("find $0 -mindepth 2").arg(user.store()).succeeds().stdout, "");
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(&format!("cudabox-{}/", user.uid)), "{mounts}");
    assert!(!states(user).contains(&"leased".into()));
}

fn many_launches_at_once(mut user: User) {
    user.has_own_queue();
    user.uses_machine("four-free");
    // Podman takes a second of processor time for each, and so does an emulated machine.
    let is_slow = user.runtime == Runtime::Podman || *PLACE == Some(Place::VirtualMachine);
    let count = if is_slow { 16 } else { 64 };
    let options = ["--wait", "--no-gpu"].iter().cycle().take(count);
    let launches: Vec<_> =
        options.map(|option| user.boxed(&format!("run {option} echo in")).start()).collect();
    for launch in launches {
        assert_eq!(Ended::of(launch).exits(0).stdout, "in\n");
    }
    user.boxed("run true").succeeds();
    has_nothing_left(&user);
}

fn five_hundred_in_a_row_leave_nothing(user: User) {
    for _ in 0..500 {
        user.boxed("run --gpu 1 true").succeeds();
    }
    has_nothing_left(&user);
}

fn ten_thousand_arguments(user: User) {
    let arguments = (0..10_000).map(|number| format!("/tmp/no-such-{number}"));
    user.script("--dry-run", "").args(arguments.clone()).succeeds().prints("/tmp/no-such-9999");
    let ended = user.script("", "echo $# $0").args(arguments).succeeds();
    assert_eq!(ended.stdout, "9999 /tmp/no-such-0\n");
}

fn an_output_that_closes_early(user: User) {
    let mut child = user.script("", "echo work >$TMPDIR/draft; exec yes").start();
    child.stdout.take().unwrap().read_exact(&mut [0; 9]).unwrap();
    Ended::of(child).exits(141).says("1 file (5 B)");

    let launch = format!("run --runtime {} true", user.runtime.name());
    user.shell(&format!("cudabox {launch} >&- 2>&- <&- && cudabox gpus | true")).succeeds();
    user.shell("cudabox gpus >/dev/full").run().exits(125).says("No space left");
    user.has_nothing_running();
}

fn a_home_that_is_missing_or_read_only(user: User) -> Ready {
    needs_root("to have a home that its user cannot write")?;
    for home in ["/usr/no-such-home", "/usr"] {
        let mut command = user.boxed("debug --toolchain 13 --batch --ex 'print 6 * 7' true");
        command.env("HOME", home).current_dir("/").succeeds().prints("42");
        let refusal = command.env_remove("XDG_CACHE_HOME").run().exits(125);
        refusal.says("cannot use the cache").says("set XDG_CACHE_HOME");
    }
    user.boxed("run true").env_remove("HOME").succeeds();
    Ok(())
}

fn outlives(user: &User, mut command: std::process::Command, kill_the_engine: impl FnOnce()) {
    let mut terminal = Terminal::start(&mut command);
    terminal.shows("up");
    kill_the_engine();
    // The box needs its engine only to start and to be removed.
    terminal.enter("go").shows("got-go").shows("1 file (5 B)").ends_with(Some(0));
    user.has_no_process_left();
    assert_eq!(states(user)[1], "free");
    assert_eq!(entries(user.store().join("kept")).len(), 1);
}

const WORK: &str = "echo work >/tmp/draft; echo up; read line; echo got-$line";

/// A daemon of its own, since other tests are using the lab's.
fn dockers_daemon_dies_mid_session(user: User) {
    let (mut daemon, socket) = crate::lab::engines::start_docker(&format!("docker{}", user.number));
    let mut command = user.script("", WORK);
    command.env("DOCKER_HOST", socket);
    outlives(&user, command, || drop(daemon.kill().and_then(|()| daemon.wait())));
}

fn podmans_service_dies_mid_session(user: User) {
    outlives(&user, user.script("", WORK), || {
        let is_service = |pid: &_| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|it| it.contains("service"))
        };
        let services: Vec<_> = ["podman", "exe"]
            .iter()
            .flat_map(|name| user.pids_named(name))
            .filter(is_service)
            .collect();
        assert!(!services.is_empty());
        services.into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap_or(()));
    });
    user.has_nothing_running();
}
