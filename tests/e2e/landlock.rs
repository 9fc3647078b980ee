//! Machines that forbid user namespaces and have no engine.

use std::process::Command;

use crate::lab::machine::uuid;
use crate::lab::user::{PATH, User};
use crate::lab::{self, CACHE, LIBRARIES, images, vm};
use crate::support::namespace::Change;
use crate::support::run::{Ended, Run};
use crate::support::{Ready, needs_root};
use crate::tests;
use crate::why::NULL_READ;

tests! {
    LANDLOCK: [
        it_works_under_debians_kernel_without_namespaces,
        it_works_in_a_default_docker_container,
        only_the_chosen_gpu_can_be_opened,
        what_needs_namespaces_is_refused,
        auto_falls_back_for_each_verb,
        auto_takes_none_where_there_is_nothing_to_hide,
        without_landlock_the_one_remedy_is_given,
        a_stale_mount_stops_no_launch,
    ],
    ONCE: [the_next_bubblewrap_is_tried_when_one_fails],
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

/// Each script, and what it must show, on a machine with several GPUs and no user namespaces.
fn scripts(user: &User) -> [(String, &'static str); 4] {
    user.compile("crash", NULL_READ, &[]);
    user.file("openable.sh", OPENABLE);
    user.file("work.sh", ORDINARY_WORK);
    [
        ("cudabox run sh openable.sh | xargs".into(), "nvidia0 nvidiactl nvidia-uvm\n"),
        ("cudabox run sh work.sh".into(), "kept"),
        ("cudabox why sh -c './crash; exit'".into(), "program.c:2, in get"),
        ("cudabox debug --batch --break get --ex bt ./crash".into(), "in main"),
    ]
}

fn shows(ended: &Ended, text: &str) {
    let all = format!("{}{}", ended.stdout, ended.stderr);
    assert!(
        all.contains(text) && all.contains("the runtime is landlock"),
        "no {text:?} in:\n{all}"
    );
}

fn it_works_in_a_default_docker_container(user: User) -> Ready {
    images::ready()?;
    images::registry();
    let (home, uid) = (user.home.display(), user.uid);
    let nodes = ["nvidia0", "nvidia1", "nvidia2", "nvidiactl", "nvidia-uvm"]
        .map(|it| format!("--device /dev/{it}"));
    let docker = format!(
        "docker run --rm --network none --user {uid} -v /usr:/usr:ro -v /srv/lab/bin:/srv/lab/bin \
         -v {LIBRARIES}:{LIBRARIES} -v {CACHE}:{CACHE} -v {home}:{home} -w {home} {} -e PATH -e HOME \
         -e XDG_CACHE_HOME -e LD_LIBRARY_PATH -e STAND_IN_NVML lab-base sh -c \"$0\"",
        nodes.join(" ")
    );
    for (script, text) in scripts(&user) {
        shows(&user.shell(&docker).arg(script).run(), text);
    }
    Ok(())
}

fn it_works_under_debians_kernel_without_namespaces(user: User) -> Ready {
    vm::ready()?;
    let scripts = scripts(&user);
    let setup = "echo 0 >/proc/sys/user/max_user_namespaces; \
                 for node in 0 1 2 ctl -uvm; do mknod -m 666 /host/dev/nvidia$node c 1 3; done";
    let results = vm::run(&user, setup, scripts.each_ref().map(|(script, _)| script.as_str()));
    results.iter().zip(scripts).for_each(|(ended, (_, text))| shows(ended, text));
    Ok(())
}
