//! Machines that forbid user namespaces and have no engine.

use std::process::Command;

use rustix::process::Signal;

use crate::lab;
use crate::lab::machine::uuid;
use crate::lab::user::{PATH, User};
use crate::streams::RunningBox;
use crate::support::namespace::Change;
use crate::support::run::Run;
use crate::support::{Ready, needs_root};
use crate::tests;
use crate::why::NULL_READ;

tests! {
    LANDLOCK: [
        only_the_chosen_gpu_can_be_opened,
        what_needs_namespaces_is_refused,
        auto_falls_back_for_each_verb,
        signals_reach_the_command_after_a_fallback,
        auto_takes_none_where_there_is_nothing_to_hide,
    ],
    BWRAP: [
        the_next_bubblewrap_is_tried_when_one_fails,
        without_landlock_the_one_remedy_is_given,
        a_stale_mount_stops_no_launch,
    ],
}

/// Prints each of the lab's device nodes that can be opened.
const OPENABLE: &str = "for node in nvidia0 nvidia1 nvidia2 nvidiactl nvidia-uvm nvidia-modeset dri/card0 \
                        infiniband/uverbs0; do true 2>/dev/null </dev/$node && echo $node; done; true";

/// Renames between directories, opens a pty and writes to shared memory.
const ORDINARY_WORK: &str = "mkdir -p a $TMPDIR/b && echo kept >a/file && python3 -S -c \"import os; \
    os.rename('a/file', 'file'); os.openpty(); open('/dev/shm/%d' % os.getuid(), 'w')\" && cat file";

/// A command that runs where `features` are forbidden, and where no engine answers.
pub fn forbidding(user: &User, features: &[&str], line: &str) -> Command {
    let forbid = user.home.join("forbid");
    if !forbid.exists() {
        user.compile(&forbid, include_str!("../fixtures/forbid.c"), &[]);
    }
    let prefix: String = features.iter().map(|it| format!("{} {it} ", forbid.display())).collect();
    let mut command = user.shell(&format!("exec {prefix}{line}"));
    command.env("DOCKER_HOST", "unix:///srv/no.sock");
    command
}

fn only_the_chosen_gpu_can_be_opened(user: User) -> Ready {
    needs_root("to make device nodes")?;
    let ended = user.script("", &format!("{OPENABLE}; echo $CUDA_VISIBLE_DEVICES")).succeeds();
    let expected =
        format!("nvidia0\nnvidiactl\nnvidia-uvm\ninfiniband/uverbs0\n{}\n", uuid(user.number, 1));
    assert_eq!(ended.says("the host's /tmp (because the runtime is landlock)").stdout, expected);
    assert_eq!(user.script("--no-gpu", OPENABLE).succeeds().stdout, "infiniband/uverbs0\n");
    user.script("", ORDINARY_WORK).succeeds().prints("kept");
    user.script("", "echo [$DISPLAY]").env("DISPLAY", ":0").succeeds().prints("[]");
    Ok(())
}

fn what_needs_namespaces_is_refused(user: User) {
    for option in ["--network none", "--mount /usr:/mnt", "--tmp private"] {
        user.boxed(&format!("run {option} true")).run().exits(125).says("landlock cannot");
        let auto = forbidding(&user, &["namespaces"], &format!("cudabox run {option} true")).run();
        auto.exits(125).says("landlock cannot").says("bwrap: ");
    }
}

fn auto_falls_back_for_each_verb(user: User) {
    user.compile("crash", NULL_READ, &[]);
    let run = |rest: &str| forbidding(&user, &["namespaces"], &format!("cudabox {rest}")).run();
    run("run echo in").exits(0).prints("in").says("the runtime is landlock");
    run("why ./crash").exits(139).says("program.c:2, in get").says("the runtime is landlock");
    run("debug --batch --break get ./crash").exits(0).prints("Breakpoint 1, get");
    run("shim -- --batch -ex 'print 42'").exits(0).prints("= 42");
    run("run cudabox run echo nested").exits(0).prints("nested");
    let doctor = run("doctor").stdout;
    assert!(doctor.lines().any(|it| it.starts_with("ok") && it.contains("landlock")), "{doctor}");
    user.has_nothing_running();
}

fn signals_reach_the_command_after_a_fallback(user: User) {
    user.file("job", "trap 'echo saved; exit 7' TERM; printf +; while sleep 0.05; do :; done");
    let running = RunningBox::of(&mut forbidding(&user, &["namespaces"], "cudabox run sh job"));
    running.signal(Signal::TERM);
    running.ends().exits(7).prints("saved");
}

fn auto_takes_none_where_there_is_nothing_to_hide(mut user: User) {
    user.uses_machine("laptop-offloading");
    user.has_only_devices(&["nvidiactl", "nvidia-uvm", "nvidia0"]);
    let ended = forbidding(&user, &["namespaces", "landlock"], "cudabox run true").succeeds();
    ended.says("there is no other GPU to hide");
}

fn without_landlock_the_one_remedy_is_given(mut user: User) {
    let run = |user: &User| forbidding(user, &["namespaces", "landlock"], "cudabox run true");
    let apparmor = [
        ("apparmor_restrict_unprivileged_userns", "1"),
        ("overflowuid", "9"),
        ("overflowgid", "9"),
    ];
    user.covers("/proc/sys/kernel", &apparmor);
    let in_pod = run(&user).env("KUBERNETES_SERVICE_HOST", "pod").run().never_shows("AppArmor");
    assert_eq!(in_pod.stderr.matches("hint:").count(), 1);
    in_pod.exits(125).says("new namespace").says("no Landlock").says("seccomp=unconfined");
    user.covers("/proc/sys/user", &[("max_user_namespaces", "0")]);
    run(&user)
        .run()
        .exits(125)
        .says("sysctl user.max_user_namespaces=15000")
        .never_shows("container");
}

fn the_next_bubblewrap_is_tried_when_one_fails(mut user: User) -> Ready {
    lab::engines::installed(&["/usr/bin/bwrap"])?;
    let broken = user.executable("bin/bwrap", "#!/bin/sh\necho 'bwrap: damaged' >&2; exit 1");
    let path = format!("{}/bin:{PATH}", user.home.display());
    user.boxed("run --verbose true").env("PATH", &path).succeeds().never_shows("damaged");

    user.shell("mv bin/bwrap broken && cp /usr/bin/bwrap bin").succeeds();
    user.changes.push(Change::Bind(broken.with_file_name("../broken"), "/usr/bin/bwrap".into()));
    user.boxed("run --verbose true").env("PATH", &path).succeeds().says("damaged");
    user.boxed("run true").run().exits(125).says("bwrap cannot make a box\n  damaged");
    Ok(())
}

/// Each bubblewrap fails here as it does beside a stale NFS mount.
fn a_stale_mount_stops_no_launch(mut user: User) -> Ready {
    lab::engines::installed(&["/usr/bin/bwrap"])?;
    user.shell("cp /usr/bin/bwrap real").succeeds();
    let failure = "echo 'bwrap: Unable to apply mount flags: Stale file handle' >&2; exit 1";
    let skips = format!(
        "[ $1 = --not-a-security-boundary ] && shift && exec {}/real \"$@\"",
        user.home.display()
    );
    for (version, first_line, is_landlock) in [("0.12", &*skips, false), ("0.11", "", true)] {
        let script = user.executable(version, format!("#!/bin/sh\n{first_line}\n{failure}"));
        user.changes = vec![Change::Bind(script, "/usr/bin/bwrap".into())];
        for verb in ["run", "why"] {
            // In a Slurm job no engine is tried.
            let ended = user
                .cudabox(&format!("{verb} true"))
                .env("SLURM_JOB_ID", "7")
                .env("SLURM_JOB_GPUS", "1")
                .succeeds();
            assert_eq!(ended.stderr.contains("landlock"), is_landlock, "{}", ended.stderr);
        }
    }
    Ok(())
}
