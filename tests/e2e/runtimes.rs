//! Finding a runtime that works, and what is particular to each.

use std::fs;
use std::process::Command;

use crate::lab::machine::uuid;
use crate::lab::user::{User, entries};
use crate::landlock::forbidding;
use crate::streams::RunningBox;
use crate::support::run::Run;
use crate::tests;

tests! {
    DOCKER: [auto_falls_back_to_an_engine, a_container_killed_from_outside_is_reported],
    PODMAN: [under_runc_the_lost_groups_are_named, clean_removes_the_image],
    ENGINES: [only_the_debuggers_personality_is_allowed, an_engine_leaves_the_hosts_files_alone],
    ONCE: [
        an_engine_on_another_machine_is_refused,
        none_gives_what_it_can_and_says_what_it_cannot,
    ],
}

/// cudabox, where bubblewrap cannot work and Docker can.
pub fn without_namespaces(user: &User, arguments: &str) -> Command {
    let mut command = forbidding(user, &["namespaces"], &format!("cudabox {arguments}"));
    command.env_remove("DOCKER_HOST");
    command
}

fn auto_falls_back_to_an_engine(user: User) {
    let ended = without_namespaces(&user, "run --verbose echo in").succeeds();
    ended.prints("in").says("bwrap: ").says(", on docker");
    without_namespaces(&user, "why true").succeeds().says(", on docker");
}

fn a_container_killed_from_outside_is_reported(user: User) {
    let running =
        RunningBox::of(&mut user.script("", "echo work >/tmp/draft; printf +; sleep 600"));
    user.command("docker").arg("kill").args(user.containers()).succeeds();
    running.ends().exits(125).says("the box ended before its command did").says("1 file (5 B)");
    user.has_nothing_running();
}

fn under_runc_the_lost_groups_are_named(user: User) {
    user.podman_uses("runc");
    user.boxed("run true").succeeds().says("has lost your groups").says("team");
}

fn clean_removes_the_image(user: User) {
    let cache = user.directory("cache");
    let toolkit = crate::toolchain::fake_toolkit(&user, "cuda", "13.0");
    user.boxed(&format!("run --toolchain {toolkit} true")).env("XDG_CACHE_HOME", &cache).succeeds();
    user.shell("podman images").succeeds().prints("cudabox-host-view");
    user.cudabox("clean").env("XDG_CACHE_HOME", &cache).succeeds();
    user.shell("podman images").succeeds().never_shows("cudabox-host-view");
}

fn only_the_debuggers_personality_is_allowed(user: User) {
    user.boxed("run setarch -R grep Seccomp: /proc/self/status").succeeds().prints("2");
    user.boxed("run setarch -X true").run().exits(1).says("Operation not permitted");
}

fn an_engine_leaves_the_hosts_files_alone(user: User) {
    let listing = || ["/", "/etc"].map(entries);
    let before = listing();
    let script = "readlink /bin /lib64; ls -A /etc";
    assert_eq!(user.script("", script).run().stdout, user.shell(script).run().stdout);
    assert_eq!(listing(), before);
    assert!(!fs::exists("/run/.containerenv").unwrap() && !fs::exists("/run/secrets").unwrap());
}

fn an_engine_on_another_machine_is_refused(user: User) {
    for host in ["tcp://127.0.0.1:9", "ssh://me:hush@127.0.0.1:9"] {
        let ended = user.cudabox("run --runtime docker true").env("DOCKER_HOST", host).run();
        ended.exits(125).says("are this machine's").says("unset DOCKER_HOST").never_shows("hush");
    }
}

fn none_gives_what_it_can_and_says_what_it_cannot(user: User) {
    let script =
        "echo [$DISPLAY] $CUDA_VISIBLE_DEVICES; cuda-gdb --version; echo work >$TMPDIR/draft";
    let ended =
        user.cudabox("run --runtime none sh -c").arg(script).env("DISPLAY", ":0").succeeds();
    let ended = ended.prints(&format!("[] {}\n", uuid(user.number, 1))).prints("cuda-gdb 13.2");
    ended.says("devices are not hidden").says("1 file (5 B)");
}
