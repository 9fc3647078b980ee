//! The lab: private mount and PID namespaces in which cudabox sees a simulated machine.
//!
//! It has a `/dev` with stand-in GPU nodes, and a `/tmp`, `/var/tmp` and `/srv` of its own. Under
//! root it also has its own `/etc` and `/run`, so that it can have real users and a real Docker.
//! Whatever the tests start dies with it.

pub mod confined;
pub mod engines;
pub mod images;
pub mod machine;
pub mod slurm;
pub mod user;
pub mod vm;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, exit};
use std::sync::OnceLock;

use nix::unistd::{ForkResult, fork};
use rustix::fs::{CWD, FileType, Mode, chmod, makedev, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::process::{Signal, WaitOptions, getegid, geteuid, wait};
use rustix::thread::UnshareFlags;

use crate::support::namespace::{Change, run_as, unshare};
use crate::support::run::Run;
use crate::support::{Ready, is_root};

const LAB: &str = "/srv/lab";
/// The program that has these tests.
const SUITE: &str = "/srv/lab/suite";
pub const BIN: &str = "/srv/lab/bin";
pub const CUDABOX: &str = "/srv/lab/bin/cudabox";
pub const LIBRARIES: &str = "/srv/lab/lib";
/// Holds the real pinned toolchains, and lasts from one run to the next.
pub const CACHE: &str = "/srv/lab/cache";
pub const SOURCE: &str = "/srv/lab/source";
/// A copy of the source tree's `examples` and `tests/fixtures`.
pub const SAMPLES: &str = "/srv/lab/samples";
const TOO_NEW_GCC: &str = "/srv/lab/gcc-99";
const STAND_INS: &str = "nvidia-uvm nvidia-uvm-tools nvidia-modeset nvidia0 nvidia1 nvidia2 \
                         nvidia3 dri/card0 infiniband/uverbs0 camera";

/// Returns in a child process, inside the lab. Call it before starting any thread.
pub fn enter() -> Ready {
    if confined::PLACE.is_some() {
        return confined::enter().map_err(|error| format!("no stand-in devices: {error}"));
    }
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let enter = || -> io::Result<()> {
        if is_root() {
            unshare(UnshareFlags::NEWPID)?;
        } else {
            unshare(UnshareFlags::NEWPID | UnshareFlags::NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        }
        continue_in_child()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        continue_in_child()?;
        prepare_mounts()
    };
    enter().map_err(|error| format!("no private mount namespace: {error}"))
}

/// The parent reaps, and exits as the child does.
fn continue_in_child() -> io::Result<()> {
    // SAFETY: there is only one thread so far.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        return Ok(());
    };
    loop {
        if let Some((pid, status)) = wait(WaitOptions::empty())?
            && pid.as_raw_pid() == child.as_raw()
        {
            exit(status.exit_status().unwrap_or(1));
        }
    }
}

fn prepare_mounts() -> io::Result<()> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    mount("proc", "/proc", "proc", MountFlags::empty(), None)?;
    // Opened first, since the checkout may be under a directory that is about to be covered.
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
    fs::create_dir_all(&cache)?;
    let (cache, cudabox) = (File::open(cache)?, File::open(env!("CARGO_BIN_EXE_cudabox"))?);
    let (source, dev) = (File::open(env!("CARGO_MANIFEST_DIR"))?, File::open("/dev")?);
    let suite = File::open(std::env::current_exe()?)?;
    let through = |file: &File, rest: &str| format!("/proc/self/fd/{}{rest}", file.as_raw_fd());

    for directory in ["/srv", "/tmp", "/var/tmp", "/nix", "/usr/local/cuda", "/etc/cudabox", "/dev"]
    {
        if Path::new(directory).exists() && !(is_root() && directory.starts_with("/etc")) {
            empty(directory)?;
        }
    }
    for directory in [BIN, LIBRARIES, CACHE, SOURCE, SAMPLES] {
        fs::create_dir_all(directory)?;
    }
    bind(&through(&cache, ""), CACHE)?;
    bind(&through(&source, ""), SOURCE)?;
    bind(&through(&cudabox, ""), CUDABOX)?;
    bind(&through(&suite, ""), SUITE)?;
    for directory in ["/examples", "/examples/config", "/tests/fixtures"] {
        for file in user::entries(through(&source, directory)).iter().filter(|it| it.is_file()) {
            fs::write(Path::new(SAMPLES).join(file.file_name().unwrap()), fs::read(file)?)?;
        }
    }
    install_too_new_gcc()?;
    // The kernel lets a container mount /proc only if some other /proc has nothing mounted on it.
    fs::create_dir("/srv/lab/proc")?;
    mount("proc", "/srv/lab/proc", "proc", MountFlags::empty(), None)?;
    prepare_dev(&through(&dev, ""))?;
    if is_root() {
        prepare_system()?;
    }
    // As systemd leaves it, so that later mounts can reach a box.
    Ok(mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?)
}

fn prepare_dev(real: &str) -> io::Result<()> {
    // In a sticky directory, a shell could not redirect to a node that another user owns.
    chmod("/dev", Mode::from_raw_mode(0o755))?;
    for directory in ["pts", "shm", "dri", "infiniband", "nvidia-caps"] {
        fs::create_dir(Path::new("/dev").join(directory))?;
    }
    for node in ["null", "zero", "full", "random", "urandom", "tty"] {
        bind(&format!("{real}/{node}"), &format!("/dev/{node}"))?;
    }
    for node in STAND_INS.split(' ') {
        let node = format!("/dev/{node}");
        // Landlock tells files apart by their inodes.
        if is_root() { make_node(&node) } else { bind("/dev/null", &node) }?;
    }
    // Leases are locks on this node, and other programs lock /dev/null.
    if is_root() {
        make_node("/dev/nvidiactl")?;
    } else {
        bind("/dev/zero", "/dev/nvidiactl")?;
    }
    mount("devpts", "/dev/pts", "devpts", MountFlags::empty(), c"newinstance,ptmxmode=666")?;
    empty("/dev/shm")?;
    symlink("pts/ptmx", "/dev/ptmx")?;
    symlink("/proc/self/fd", "/dev/fd")
}

/// A null device with an inode of its own.
fn make_node(path: &str) -> io::Result<()> {
    let (mode, null) = (Mode::from_raw_mode(0o666), makedev(1, 3));
    mknodat(CWD, path, FileType::CharacterDevice, mode, null)?;
    Ok(chmod(path, mode)?)
}

fn prepare_system() -> io::Result<()> {
    fs::create_dir_all("/srv/lab/etc/upper")?;
    fs::create_dir_all("/srv/lab/etc/work")?;
    let layers = c"lowerdir=/etc,upperdir=/srv/lab/etc/upper,workdir=/srv/lab/etc/work";
    let resolver = fs::read("/etc/resolv.conf").unwrap_or_default();
    mount("overlay", "/etc", "overlay", MountFlags::empty(), layers)?;
    fs::create_dir_all("/etc/cudabox")?;
    empty("/etc/cudabox")?;
    empty("/run")?;
    // It may have been a link into /run.
    let _ = fs::remove_file("/etc/resolv.conf");
    fs::write("/etc/resolv.conf", resolver)?;
    // crun, which Podman needs to keep a user's groups, refuses a hybrid cgroup tree.
    let _ = unmount("/sys/fs/cgroup/unified", UnmountFlags::DETACH);
    Ok(())
}

fn empty(directory: &str) -> io::Result<()> {
    Change::Empty(directory.into(), 8 << 20).apply()
}

fn bind(source: &str, target: &str) -> io::Result<()> {
    if !Path::new(target).exists() {
        File::create(target)?;
    }
    Change::Bind(source.into(), target.into()).apply()
}

/// cudabox finds the distribution's bubblewrap even if it is not on `PATH`.
pub fn hiding_bubblewrap() -> Option<Change> {
    let path = Path::new("/usr/bin/bwrap");
    path.exists().then(|| Change::Bind("/dev/null".into(), path.into()))
}

/// A `PATH` whose GCC claims a version that no nvcc accepts.
pub fn path_with_too_new_gcc() -> String {
    format!("{TOO_NEW_GCC}:{}", user::PATH)
}

fn install_too_new_gcc() -> io::Result<()> {
    fs::create_dir(TOO_NEW_GCC)?;
    for name in ["gcc", "g++"] {
        let path = format!("{TOO_NEW_GCC}/{name}");
        fs::write(
            &path,
            format!("#!/bin/sh\nexec /usr/bin/{name} -w -U__GNUC__ -D__GNUC__=99 \"$@\""),
        )?;
        chmod(path, Mode::from_raw_mode(0o755))?;
    }
    Ok(())
}

/// Builds the stand-in driver, and has cudabox itself fetch each pinned tool that a test uses. A
/// confined suite has no network, and cannot write to the cache.
pub fn install_tools() {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    let install = || {
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-Wall", "-Werror", "nvml.c", "-o"]).current_dir(SAMPLES);
        let mut steps = vec![compile.arg(format!("{LIBRARIES}/libnvidia-ml.so.1")).run()];
        for name in ["libcuda.so.1", "libcudadebugger.so.1"] {
            let empty = ["-shared", "-xc", "/dev/null", "-o", &format!("{LIBRARIES}/{name}")];
            steps.push(Command::new("cc").args(empty).run());
        }
        // With no bubblewrap in sight, it fetches that too.
        for (path, arguments) in [
            (&*path_with_too_new_gcc(), "debug --no-gpu --toolchain 13 --batch endless.cu"),
            (BIN, "run --no-gpu --toolchain 12 --runtime bwrap /bin/true"),
        ] {
            let mut command = Command::new(CUDABOX);
            command.args(arguments.split(' ')).current_dir(SAMPLES);
            command.env("XDG_CACHE_HOME", CACHE).env("PATH", path).env_remove("CUDA_HOME");
            run_as(&mut command, Vec::from_iter(hiding_bubblewrap()), None);
            // Not `run`, whose time limit is too short for a slow download.
            steps.push(crate::support::run::Ended::from(command.output().unwrap()));
        }
        steps.into_iter().find(|step| step.status != Some(0)).map_or(Ok(()), |it| Err(it.stderr))
    };
    if confined::PLACE.is_none()
        && let Err(why) = INSTALLED.get_or_init(install)
    {
        panic!("cannot install the lab's tools:\n{why}");
    }
}
