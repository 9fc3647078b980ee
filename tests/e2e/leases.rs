//! Tests leases, the queue and the policy, with real Unix users.

mod format_1;

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::PathBuf;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use self::format_1::{HEARTBEATS, OldRelease, REQUESTS, SESSIONS, USERS, gpu_row, now};
use crate::gpus::{fit_cards, picked, plan, states};
use crate::lab::engines::Runtime;
use crate::lab::user::User;
use crate::streams::RunningBox;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::support::terminal::{CTRL_C, Terminal};
use crate::support::{Ready, eventually};
use crate::{needs_root, snapshot, tests};

tests! {
    EVERYWHERE: [a_held_gpu_goes_to_nobody_else, a_lease_outlasts_every_process_of_its_box],
    ONCE: [
        a_refusal_names_each_holder,
        several_gpus_are_taken_all_or_none,
        a_shared_gpu_stays_held_after_its_first_holder,
        waiters_are_served_in_order,
        sharing_cannot_starve_a_waiter,
        a_waiter_passes_others_for_a_gpu_that_they_cannot_use,
        leases_are_shared_with_the_first_release,
        the_queue_is_shared_with_the_first_release,
        a_waiter_that_dies_or_is_suspended_blocks_nobody,
        a_wait_shows_its_position_and_can_be_cancelled,
        an_exclusive_gpu_can_be_waited_for,
        ps_shows_sessions_and_no_secrets,
        a_forged_session_is_printed_safely_with_its_true_owner,
        no_flag_or_file_overrides_the_policy,
    ],
}

/// The sessions of one user, as `ps` shows them to anyone.
pub fn sessions(user: &User) -> Vec<Value> {
    let report: Value = serde_json::from_str(&user.cudabox("ps --json").succeeds().stdout).unwrap();
    let mut sessions = report["sessions"].as_array().unwrap().clone();
    sessions.retain(|session| session["user"] == user.name);
    sessions
}

fn state_of(user: &User, name: &str) -> String {
    let session = sessions(user).into_iter().find(|session| session["name"] == name);
    session.map_or("gone".into(), |session| session["state"].as_str().unwrap().into())
}

fn hold(user: &User, options: &str) -> RunningBox {
    RunningBox::start(user, options, ":")
}

fn enqueue(user: &User, name: &str, options: &str) -> RunningBox {
    let waiter = RunningBox::command(user, &format!("--wait --name {name} {options}"), ":").start();
    eventually("it is in the queue", || state_of(user, name) == "waiting");
    RunningBox(waiter)
}

fn wait_until_running(waiter: &mut RunningBox) {
    waiter.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

fn a_held_gpu_goes_to_nobody_else(user: User) -> Ready {
    needs_root("to be two users")?;
    let colleague = user.colleague();
    let network = if user.runtime == Runtime::Landlock { "" } else { "--network none" };
    let running = hold(&user, &format!("{network} --name first"));
    assert_eq!(states(&colleague), ["display", "leased", "busy"]);
    let holder = format!("held by {} (session first, since ", user.name);
    colleague.cudabox("gpus").succeeds().prints(&holder);
    colleague.boxed("run --gpu 1 true").run().exits(125).says(&holder).never_shows("share: own");
    colleague.boxed("run true").succeeds().says("GPU 2 (");
    running.release().exits(0);
    assert_eq!(states(&colleague), ["display", "free", "busy"]);
    Ok(())
}

fn a_lease_outlasts_every_process_of_its_box(user: User) {
    // The kernel needs a noticeable time to free this much memory when the process dies.
    let big = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n\
               int main(void) { memset(malloc(1 << 29), 1, 1 << 29); write(1, \"+\", 1); pause(); }";
    user.compile("big", big, &[]);
    for victim in ["cudabox", "init"] {
        let running = RunningBox::of(&mut user.boxed("run ./big"));
        let [big] = user.pids_named("big")[..] else { panic!("exactly one was started") };
        match victim {
            "init" => {
                rustix::process::kill_process(user.pids_named("init")[0], Signal::KILL).unwrap()
            }
            _ => running.signal(Signal::KILL),
        }
        eventually("the GPU is free", || states(&user)[1] == "free");
        assert!(!std::fs::exists(format!("/proc/{big}")).unwrap(), "after {victim} was killed");
        running.ends();
    }
}

fn a_refusal_names_each_holder(mut user: User) -> Ready {
    needs_root("to be two users")?;
    user.has_own_queue();
    let colleague = user.colleague();
    let _held = (hold(&colleague, "--name training"), hold(&user, "--name mine"));
    let mut refusal = user.boxed("run true").run();
    refusal.stderr = refusal.stderr.replace(&format!("{} ", user.name), "ME ");
    refusal.stderr = refusal.stderr.replace(&colleague.name, "COLLEAGUE");
    snapshot("all_held", &user, &refusal);
    user.boxed("run --no-gpu --name mine true").run().exits(125).says("already have a session");

    user.configure("share: own\n");
    assert_eq!(picked(&plan(&user, "").succeeds()), "2");
    plan(&user, "--gpu 1").run().exits(125).says("GPU 1 is held");
    let note = format!("GPU 1 is shared: held by {} (1 session)", colleague.name);
    user.boxed("run --share --gpu 1 true").succeeds().says(&note);
    Ok(())
}

fn several_gpus_are_taken_all_or_none(user: User) {
    user.uses_machine("four-free");
    let _held = hold(&user, "--gpu 1,3");
    user.boxed("run --gpu-count 3 true").run().exits(125).says("only 2 can be given");
    user.boxed("run true").env("CUDA_VISIBLE_DEVICES", "0,1").run().exits(125).says("--wait");
    assert_eq!(states(&user), ["free", "leased", "free", "leased"]);
    user.boxed("run --gpu-count all true").succeeds().says("GPUs 0, 2 (");
}

fn a_shared_gpu_stays_held_after_its_first_holder(mut user: User) {
    fit_cards(&mut user, &[]);
    user.uses_machine("one-card-desktop");
    let first = hold(&user, "--allow-display --name first");
    user.boxed("run --allow-display true").run().exits(125).says("--share");
    user.boxed("run --share true").run().exits(125).says("--allow-display");
    let mut both =
        user.boxed("run --gpu 0 true").run().exits(125).says("--allow-display").says("--share");
    both.stderr = both.stderr.replace(&format!("{} ", user.name), "ME ");
    snapshot("named_held_display_gpu", &user, &both);
    let second = hold(&user, "--allow-display --share --name second");
    first.release().exits(0);
    user.boxed("run --allow-display true").run().exits(125).says("session second");
    second.release().exits(0);
    user.boxed("run --allow-display true").succeeds();
}

fn waiters_are_served_in_order(mut user: User) {
    user.has_own_queue();
    let (one, other) = (hold(&user, ""), hold(&user, ""));
    let mut first = enqueue(&user, "first", "");
    let mut pair = enqueue(&user, "pair", "--gpu-count 2");
    let mut last = enqueue(&user, "last", "");

    one.release();
    wait_until_running(&mut first);
    other.release();
    // That GPU is now idle, and neither a later waiter nor a new launch may have it.
    user.boxed("run --wait=1s true").run().exits(125).says("reserved for a waiting session");
    user.boxed("run true").run().exits(125).says("reserved for a waiting session");
    user.cudabox("gpus").succeeds().prints("reserved for a waiting session");
    user.boxed("run --share true").run().exits(125).says("cannot be shared");
    assert_eq!([state_of(&user, "pair"), state_of(&user, "last")], ["waiting", "waiting"]);
    first.release();
    wait_until_running(&mut pair);
    assert_eq!(state_of(&user, "last"), "waiting");
    pair.release().says("number 2 in the queue").says("GPUs 1, 2");
    wait_until_running(&mut last);
    last.release().exits(0).says("number 3 in the queue");
}

fn sharing_cannot_starve_a_waiter(mut user: User) {
    user.has_own_queue();
    user.uses_machine("four-free");
    let (holder, other) = (hold(&user, "--share --gpu 0"), hold(&user, "--gpu 1"));
    let mut waiter = enqueue(&user, "alone", "--gpu 0");
    user.boxed("run --share --gpu 0 true").run().exits(125).says("cannot be shared").says("--wait");
    user.boxed("run --share --gpu 1 true").succeeds().says("GPU 1 is shared");

    let mut sharer = enqueue(&user, "sharer", "--share --gpu 0");
    holder.release();
    wait_until_running(&mut waiter);
    wait_until_running(&mut sharer);
    waiter.release().exits(0).never_shows("is shared");
    sharer.release().exits(0).says("GPU 0 is shared");
    other.release();
}

fn a_waiter_passes_others_for_a_gpu_that_they_cannot_use(mut user: User) {
    user.has_own_queue();
    user.uses_machine("four-free");
    let holders = ["--gpu 0", "--gpu 1"].map(|options| hold(&user, options));
    let waiters = [0, 1].map(|gpu| enqueue(&user, &format!("for-{gpu}"), &format!("--gpu {gpu}")));
    for (holder, mut waiter) in holders.into_iter().zip(waiters).rev() {
        holder.release();
        wait_until_running(&mut waiter);
        waiter.release().exits(0);
    }
}

/// Gives the user a machine with one GPU and an empty queue, and returns its control node.
fn one_gpu_and_own_queue(user: &mut User) -> PathBuf {
    user.uses_machine("laptop-offloading");
    user.has_own_queue();
    match user.changes.last() {
        Some(Change::Bind(node, _)) => node.clone(),
        _ => "/dev/nvidiactl".into(),
    }
}

fn leases_are_shared_with_the_first_release(mut user: User) {
    let node = one_gpu_and_own_queue(&mut user);
    let (old, gpu) = (OldRelease::open(&node), gpu_row(&user, 0));

    let running = hold(&user, "--name new-release");
    assert!(!old.insert_first(SESSIONS, gpu, 42));
    assert_eq!(old.column(USERS, gpu), Some(user.uid));
    let prefix = format!("@cudabox/1/{:08x}/", old.column(SESSIONS, gpu).unwrap());
    let sockets = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).into_owned();
    assert!(sockets.lines().any(|it| it.contains(&prefix) && it.ends_with("/r/new-release/sh")));
    running.release().exits(0);

    eventually("the old release takes the GPU", || old.insert_first(SESSIONS, gpu, 42));
    old.insert(USERS, gpu, user.uid);
    let address = SocketAddr::from_abstract_name("cudabox/1/0000002a/0/r/old-release/app").unwrap();
    let _announcement = UnixListener::bind_addr(&address).unwrap();
    user.boxed("run true").run().exits(125).says("(session old-release, since");
    user.configure("share: own\n");
    user.boxed("run true").succeeds().says("GPU 0 is shared");
}

fn the_queue_is_shared_with_the_first_release(mut user: User) {
    let node = one_gpu_and_own_queue(&mut user);
    let (old, gpu) = (OldRelease::open(&node), gpu_row(&user, 0));
    let first_heartbeat = now() << 8 | 1;
    assert!(old.insert_first(HEARTBEATS, 6, first_heartbeat));
    old.insert(REQUESTS, gpu, 6);

    // The GPU is idle, but it is reserved for as long as the old release renews its heartbeat.
    let (running, finished) = std::sync::mpsc::channel::<()>();
    let mut waiter = std::thread::scope(|scope| {
        let (old, _running) = (&old, running);
        scope.spawn(move || {
            let mut last = first_heartbeat;
            while finished.recv_timeout(Duration::from_millis(250)) == Err(Timeout) {
                let next = now() << 8 | 1;
                old.insert(HEARTBEATS, 6, next);
                old.remove(HEARTBEATS, 6, std::mem::replace(&mut last, next));
            }
        });
        user.boxed("run true").run().exits(125).says("reserved for a waiting session");
        let waiter = enqueue(&user, "new-release", "");

        // The old release finds the new waiter behind it, with heartbeats that it can read.
        assert_eq!(old.column(REQUESTS, gpu), Some(7));
        let first = old.column(HEARTBEATS, 7).unwrap();
        eventually("a new heartbeat has the current time and asks for one GPU", || {
            let latest = old.column(HEARTBEATS, 7).unwrap();
            latest != first && latest % 256 == 1 && now().abs_diff(latest >> 8) <= 15
        });
        assert_eq!(state_of(&user, "new-release"), "waiting");
        waiter
    });
    wait_until_running(&mut waiter);
    waiter.release().exits(0).says("number 2 in the queue");
}

fn a_waiter_that_dies_or_is_suspended_blocks_nobody(mut user: User) {
    user.has_own_queue();
    user.uses_machine("laptop-offloading");
    let holder = hold(&user, "");
    let [dead, stopped, mut suspended, mut active] =
        ["dead", "stopped", "suspended", "active"].map(|name| enqueue(&user, name, ""));
    dead.signal(Signal::KILL);
    user.cudabox("stop stopped").succeeds();
    suspended.signal(Signal::STOP);
    holder.release();
    wait_until_running(&mut active);

    // The suspended waiter has kept its position.
    let mut late = enqueue(&user, "late", "");
    suspended.signal(Signal::CONT);
    let new_launch = || user.boxed("run --wait=100ms true").run().stderr;
    eventually("it counts again", || new_launch().contains("number 3 in the queue"));
    active.release();
    wait_until_running(&mut suspended);
    suspended.release();
    wait_until_running(&mut late);
    for waiter in [dead, stopped, late] {
        waiter.release();
    }
}

fn a_wait_shows_its_position_and_can_be_cancelled(mut user: User) {
    user.has_own_queue();
    let _held = hold(&user, "--gpu-count 2");
    let mut terminal = Terminal::start(&mut user.boxed("run --wait true"));
    terminal.shows("waiting for a GPU, number 1 in the queue").press(CTRL_C).ends_with(None);
    user.boxed("run --wait=1 true")
        .run()
        .exits(125)
        .says("no GPU became free in 1 s")
        .says("held by");
    // Waiting would not help these.
    user.boxed("run --wait --gpu-count 3 true").run().exits(125).never_shows("--wait");
    user.boxed("run --wait --mount missing true").run().exits(125).says("cannot mount");
}

fn an_exclusive_gpu_can_be_waited_for(mut user: User) {
    user.has_own_queue();
    user.uses_machine("laptop-offloading");
    let holder = hold(&user, "");
    user.nvml_answers("0.mode=3\n0.compute=5000009:100");
    user.boxed("run --share true").run().exits(125).says("exclusive").says("held by");
    let mut waiter = enqueue(&user, "next", "");
    user.nvml_answers("0.compute=");
    holder.release();
    wait_until_running(&mut waiter);
    waiter.release().exits(0);
}

fn ps_shows_sessions_and_no_secrets(user: User) -> Ready {
    needs_root("to be two users")?;
    let colleague = user.colleague();
    let mut command =
        RunningBox::command(&user, "--gpu-count 2 --name pair --env A=hush", ": hush");
    let _held = (RunningBox::of(&mut command), hold(&user, "--no-gpu --name plain"));
    let table = colleague.cudabox("ps").succeeds().never_shows("hush").stdout;
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace().take(4)));
    let mut rows: Vec<_> =
        rows.filter(|row| row[0] == user.name).map(|row| row[1..].join(" ")).collect();
    rows.sort();
    assert_eq!(rows, ["pair 1,2 sh", "plain - sh"]);
    assert_eq!(crate::gpus::report(&colleague)[1]["holders"][0]["user"], user.name);
    Ok(())
}

/// The test opens these sockets itself, and never accepts a connection.
fn a_forged_session_is_printed_safely_with_its_true_owner(user: User) {
    let names = ["1/0/r/forged/\x1b[2Jevil", "2/99999999999999999999/r/late/x", "3/0/r/\x1b[2J/x"];
    let _sockets = names.map(|name| {
        let address = SocketAddr::from_abstract_name(format!("cudabox/1/{name}")).unwrap();
        UnixListener::bind_addr(&address).unwrap()
    });
    let table = user.cudabox("ps").succeeds().never_shows("\x1b").stdout;
    let row = table.lines().find(|row| row.contains(" forged ")).unwrap();
    let owner = std::process::Command::new("id").arg("-un").succeeds().stdout;
    assert!(row.starts_with(owner.trim()) && row.contains("??2Jevil"), "{row}");
}

fn no_flag_or_file_overrides_the_policy(mut user: User) -> Ready {
    needs_root("to make /etc/cudabox")?;
    user.has_own_queue();
    user.uses_machine("four-free");
    let policy = "policy:\n  gpus: [1, 2, 3]\n  max_gpus_per_user: 2\n";
    user.covers("/etc/cudabox", &[("config.yaml", policy)]);
    assert_eq!(states(&user), ["unusable", "free", "free", "free"]);
    for options in ["--gpu 0 --share --allow-display", "--gpu 0 --runtime none"] {
        plan(&user, options).run().exits(125).says("outside this machine's policy");
    }
    for (options, remedy) in
        [("--gpu 1,2,3", "name at most 2 with --gpu"), ("--gpu-count 3", "fewer: --gpu-count 2")]
    {
        let refusal = plan(&user, options).run().exits(125).says("allows each user 2 GPUs");
        refusal.says(remedy).never_shows("CUDA_VISIBLE_DEVICES");
    }
    let listed = plan(&user, "").env("CUDA_VISIBLE_DEVICES", "1,2,3").run();
    listed.exits(125).says("--gpu-count 2").says("CUDA_VISIBLE_DEVICES");

    let running = hold(&user, "--gpu-count all --name both");
    let mut refusal = user.boxed("run true").run();
    refusal.stderr = refusal.stderr.replace(&user.name, "ME");
    snapshot("over_quota", &user, &refusal);
    user.boxed("run --share true").succeeds().says("GPU 1 is shared");
    // No GPU is reserved for a waiter whose user is at the limit.
    let mut waiter = enqueue(&user, "more", "");
    user.colleague().boxed("run --wait true").succeeds().says("GPU 3 (");
    running.release();
    wait_until_running(&mut waiter);
    waiter.release();

    user.file("covers/etc/cudabox/config.yaml", "policy: {max_gpus_per_user: 0}");
    plan(&user, "").run().exits(125).says("--no-gpu").never_shows("--gpu-count");
    plan(&user, "--no-gpu").succeeds();

    user.shell("chmod 0 covers/etc/cudabox").succeeds();
    plan(&user, "").run().exits(125).says("cannot read /etc/cudabox/config.yaml");
    user.shell("chmod 755 covers/etc/cudabox").succeeds();
    user.configure("policy: {max_gpus_per_user: 9}\n");
    plan(&user, "").run().exits(125).says("only /etc/cudabox/config.yaml can set it");
    Ok(())
}
