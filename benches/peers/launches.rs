//! What a box costs, measured as an ordinary user at the simulated machine.

use std::fs;
use std::io::Read;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::lab::CACHE;
use crate::lab::engines::{Runtime, installed};
use crate::lab::machine::{Gpu, Machine};
use crate::lab::user::User;
use crate::support::Ready;
use crate::support::run::{Ended, Run};
use crate::table::{amount, aside, medians, ratio, timed};

pub type Measure = fn(&User) -> Ready;

pub const MEASURES: [(&str, Measure); 8] = [
    ("against bubblewrap", against_bubblewrap),
    ("against Apptainer", against_apptainer),
    ("against Docker", |user| against_engine(user, Runtime::Docker)),
    ("against Podman", |user| against_engine(user, Runtime::Podman)),
    ("throughput", throughput),
    ("at rest", at_rest),
    ("first launch", first_launch),
    ("at scale", at_scale),
];

fn command_line(user: &User, line: &str) -> Command {
    let arguments = shlex::split(line).unwrap();
    let mut command = user.command(&arguments[0]);
    command.args(&arguments[1..]);
    command
}

/// The peers' image holds only `true`, so that its size costs them nothing.
fn tiny_root(user: &User) {
    let copy =
        "mkdir -p root/tmp && cp --parents /bin/true $(ldd /bin/true | grep -o '/[^ ]*') root";
    user.shell(copy).succeeds();
}

fn against_bubblewrap(user: &User) -> Ready {
    installed(&["bwrap"])?;
    let bare = "bwrap --unshare-user-try --unshare-pid --unshare-ipc --bind / / --proc /proc --dev /dev --tmpfs /tmp true";
    let [own, peer, mounts_only] =
        timed(201, [user.boxed("run true"), command_line(user, bare), with_the_same_mounts(user)]);
    ratio("`run true` on bubblewrap, against bare bubblewrap", own, peer, 2.0);
    aside("bubblewrap alone with a box's mounts, against the same", mounts_only, peer);
    Ok(())
}

/// bubblewrap with as many mounts as a box has. No launch can be faster than this.
fn with_the_same_mounts(user: &User) -> Command {
    let plan = user.boxed("run --dry-run true").succeeds().stdout;
    let is_mount = |line: &&str| line.starts_with("mount ") || line.starts_with("device ");
    let mut command =
        command_line(user, "bwrap --unshare-user-try --bind / / --dev /dev --tmpfs /dev/box");
    for number in 0..plan.lines().filter(is_mount).count() {
        command.args(["--dev-bind", "/dev/null", &format!("/dev/box/{number}")]);
    }
    command.args(["--remount-ro", "/dev", "true"]);
    command
}

fn against_apptainer(user: &User) -> Ready {
    installed(&["apptainer"])?;
    tiny_root(user);
    // Its own launcher needs a shell in the image.
    user.shell("cp --parents /bin/sh root && mkdir -p root/proc root/dev root/sys root/etc")
        .succeeds();
    let [own, peer] = timed(
        31,
        [user.boxed("run true"), command_line(user, "apptainer --silent exec root /bin/true")],
    );
    ratio("the same, against `apptainer exec`", own, peer, 0.25);
    Ok(())
}

fn against_engine(user: &User, runtime: Runtime) -> Ready {
    runtime.ready()?;
    tiny_root(user);
    let engine = runtime.name();
    user.shell(&format!("tar -C root -c . | {engine} import - localhost/tiny")).succeeds();
    let peer =
        command_line(user, &format!("{engine} run --rm --network host localhost/tiny /bin/true"));
    let on_engine = user.cudabox(&format!("run --runtime {engine} true"));
    let [on_bwrap, own, peer] = timed(31, [user.boxed("run true"), on_engine, peer]);
    if runtime == Runtime::Docker {
        ratio("the same, against `docker run --rm`", on_bwrap, peer, 0.15);
    }
    ratio(&format!("`run true` on {engine}, against `{engine} run --rm`"), own, peer, 1.15);
    Ok(())
}

fn throughput(user: &User) -> Ready {
    let pipeline =
        |launch: &str| user.shell(&format!("{launch} head -c 1G /dev/zero | cat >/dev/null"));
    let [own, bare] = timed(21, [pipeline("cudabox run"), pipeline("")]);
    ratio("1 GiB through stdout, against no box", own, bare, 1.05);
    let [own, bare] = medians(41, ["cudabox run", ""].map(|launch| move || flow(user, launch)));
    ratio("the same, from its first byte to its last", own, bare, 1.05);
    Ok(())
}

fn flow(user: &User, launch: &str) -> f64 {
    let mut writer = user.shell(&format!("{launch} head -c 1G /dev/zero")).start();
    let output = writer.stdout.as_mut().unwrap();
    output.read_exact(&mut [0]).unwrap();
    let began = Instant::now();
    std::io::copy(&mut output.take((1 << 30) - 1), &mut std::io::sink()).unwrap();
    let seconds = began.elapsed().as_secs_f64();
    Ended::of(writer).exits(0);
    seconds
}

fn hold(user: &User, script: &str) -> Child {
    let mut child = user.script("", &format!("{script}; read line; :")).start();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

/// The sum of a numeric field over the status of each process.
fn total(processes: &[Pid], field: &str) -> f64 {
    let value = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    processes.iter().map(value).sum()
}

fn at_rest(user: &User) -> Ready {
    let mut session = hold(user, "head -c 1G /dev/zero; printf +");
    std::io::copy(&mut session.stdout.as_mut().unwrap().take(1 << 30), &mut std::io::sink())
        .unwrap();
    let own = ["cudabox", "box-idle", "init"].map(|name| user.pids_named(name)).concat();
    assert_eq!(own.len(), 3);
    amount(
        "peak memory of cudabox's three processes, after 1 GiB of output",
        total(&own, "VmHWM:") / 1024.0,
        "MiB",
        15.0,
    );
    let before = total(&own, "voluntary_ctxt_switches:");
    std::thread::sleep(Duration::from_secs(5));
    amount(
        "their wake-ups in 5 idle seconds",
        total(&own, "voluntary_ctxt_switches:") - before,
        "times",
        0.0,
    );
    Ended::of(session).exits(0);
    Ok(())
}

fn first_launch(user: &User) -> Ready {
    user.configure(&format!("mirror: {CACHE}/cudabox/packages"));
    // With that PATH it fetches bubblewrap too.
    user.cudabox("run /bin/true")
        .env_remove("XDG_CACHE_HOME")
        .env("PATH", crate::lab::BIN)
        .succeeds();
    let sizes = user.shell("find .cache/cudabox/packages -type f -printf '%s\n'").succeeds().stdout;
    let bytes: f64 = sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum();
    amount("fetched by a first launch, bubblewrap included", bytes / 1e6, "MB", 80.0);
    Ok(())
}

fn at_scale(user: &User) -> Ready {
    let [few, many] = [8, 80].map(|count| {
        let machine = Machine { driver: None, pick: None, gpus: vec![Gpu::default(); count] };
        user.file("nvml", machine.answers(user.number));
        (0..count).for_each(|index| user.nvml_answers(&format!("{index}.minor=0")));
        let sessions: Vec<_> = (0..count).map(|_| hold(user, "printf +")).collect();
        let times = timed(51, [user.cudabox("gpus"), user.cudabox("ps")]);
        sessions.into_iter().for_each(|session| drop(Ended::of(session).exits(0)));
        times
    });
    ratio("`gpus` with 80 GPUs and 80 sessions, against 8 and 8", many[0], few[0], 10.0);
    ratio("`ps`, the same", many[1], few[1], 10.0);
    Ok(())
}
