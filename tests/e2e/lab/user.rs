//! A user of the simulated machine. When the suite runs as root, each test has its own Unix user.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use super::confined::{needs_mounts, usual_runtime};
use super::engines::{DOCKER_GROUP, Runtime};
use super::{CACHE, CUDABOX, LIBRARIES, machine};
use crate::support::namespace::{Change, Identity, run_as};
use crate::support::run::Run;
use crate::support::{becomes_true, is_root};

pub const PATH: &str = "/srv/lab/bin:/usr/local/bin:/usr/bin:/bin";
/// A supplementary group that every user is in.
pub const TEAM: u32 = 60_901;

pub struct User {
    pub name: String,
    pub uid: u32,
    /// Tells this user's GPUs from those of other tests.
    pub number: u32,
    pub home: PathBuf,
    pub runtime: Runtime,
    /// Mounts that are made for each command. An engine's daemon does not see them.
    pub changes: Vec<Change>,
}

impl User {
    /// At the `workstation` machine, where a box gets GPU 1, whose node is `/dev/nvidia0`.
    pub fn new(runtime: Runtime) -> Self {
        static NUMBERS: AtomicU32 = AtomicU32::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let uid = if is_root() { 61_000 + number } else { rustix::process::geteuid().as_raw() };
        let home = PathBuf::from(format!("/srv/home{number}"));
        if is_root() {
            create_account(uid, number, &home);
        }
        let name = nix::unistd::User::from_uid(uid.into()).unwrap().unwrap().name;
        let user = Self { name, uid, number, home, runtime, changes: Vec::new() };
        user.configure("");
        user.file(".config/containers/storage.conf", "[storage]\ndriver = \"vfs\"\n");
        user.podman_uses("crun");
        fs::set_permissions(user.directory("run"), Permissions::from_mode(0o700)).unwrap();
        user.uses_machine("workstation");
        user
    }

    /// Another Unix user at the same machine.
    pub fn colleague(&self) -> Self {
        self.colleague_on(usual_runtime())
    }

    pub fn colleague_on(&self, runtime: Runtime) -> Self {
        let mut colleague = Self::new(runtime);
        colleague.file("nvml", fs::read(self.home.join("nvml")).unwrap());
        colleague.changes = self.changes.clone();
        colleague
    }

    /// Gives the machine a control node, and so a queue, that no other test shares.
    pub fn has_own_queue(&mut self) {
        if is_root() {
            let node = format!("/srv/nvidiactl{}", self.number);
            super::make_node(&node).unwrap();
            self.changes.push(Change::Bind(node.into(), "/dev/nvidiactl".into()));
        }
    }

    pub fn uses_machine(&self, name: &str) {
        self.file("nvml", machine::all()[name].answers(self.number));
    }

    /// Covers a directory of the machine with one of the user's that holds these files.
    pub fn covers(&mut self, directory: &str, files: &[(&str, &str)]) -> PathBuf {
        let cover = self.directory(format!("covers{directory}"));
        files.iter().for_each(|(name, content)| drop(self.file(cover.join(name), content)));
        self.changes.push(Change::Bind(cover.clone(), directory.into()));
        cover
    }

    /// Gives the machine a `/dev` with the usual nodes and only these stand-ins.
    pub fn has_only_devices(&mut self, stand_ins: &[&str]) {
        let dev = self.directory("covers/dev");
        let usual = ["null", "zero", "full", "random", "urandom", "tty"].map(|name| (name, name));
        for (real, name) in
            usual.into_iter().chain(stand_ins.iter().map(|name| ("nvidiactl", *name)))
        {
            let node = self.file(dev.join(name), "");
            self.changes.push(Change::Bind(Path::new("/dev").join(real), node));
        }
        self.covers("/dev", &[]);
    }

    /// Overrides some of the stand-in NVML's answers.
    pub fn nvml_answers(&self, lines: &str) {
        append(self.home.join("nvml"), &format!("{lines}\n"));
    }

    /// Pins the toolchain too, in case this machine has a toolkit.
    pub fn configure(&self, yaml: &str) -> PathBuf {
        self.file(".config/cudabox/config.yaml", format!("toolchain: 13\n{yaml}"))
    }

    pub fn podman_uses(&self, oci_runtime: &str) {
        let engine = "cgroup_manager = \"cgroupfs\"\nevents_logger = \"none\"";
        let text = format!("[engine]\nruntime = \"{oci_runtime}\"\n{engine}\n");
        self.file(".config/containers/containers.conf", text);
    }

    /// A directory of the user's; a relative path starts at their home.
    pub fn directory(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.home.join(path);
        if !path.exists() {
            self.directory(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.owns(&path);
        }
        path
    }

    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.join(path);
        self.directory(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.owns(&path);
        path
    }

    /// Another process writes the file. If this one did, a child that another test forks at that
    /// moment could keep it open, and running it would fail with "text file busy".
    pub fn executable(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.join(path);
        self.directory(path.parent().unwrap());
        let mut write = self.shell("cat >\"$0\" && chmod +x \"$0\"");
        write.arg(&path).feed(content.as_ref().into()).exits(0);
        path
    }

    /// A C program with debug information.
    pub fn compile(&self, path: impl AsRef<Path>, source: &str, flags: &[&str]) -> PathBuf {
        let (path, source) = (self.home.join(path), self.file("program.c", source));
        self.directory(path.parent().unwrap());
        self.command("cc").arg("-g").arg(source).args(flags).arg("-o").arg(&path).succeeds();
        path
    }

    pub fn owns(&self, path: &Path) {
        lchown(path, Some(self.uid), is_root().then_some(self.uid)).unwrap();
    }

    /// A path in the lab's `/tmp` that no other test uses.
    pub fn in_tmp(&self, name: &str) -> PathBuf {
        format!("/tmp/t{}-{name}", self.number).into()
    }

    /// Where cudabox keeps this user's sessions and kept files.
    pub fn store(&self) -> PathBuf {
        format!("/var/tmp/cudabox-{}", self.uid).into()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        if !self.changes.is_empty() {
            needs_mounts();
        }
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.home);
        command.envs([("PATH", PATH), ("SHELL", "/bin/sh"), ("USER", &self.name)]);
        command.envs([("XDG_CACHE_HOME", CACHE), ("LD_LIBRARY_PATH", LIBRARIES)]);
        command.env("HOME", &self.home).env("XDG_RUNTIME_DIR", self.home.join("run"));
        command.env("STAND_IN_NVML", self.home.join("nvml"));
        let identity = Identity { uid: self.uid, groups: vec![DOCKER_GROUP, TEAM] };
        run_as(&mut command, self.changes.clone(), is_root().then_some(identity));
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", script]);
        command
    }

    /// `cudabox` with these arguments, split as a shell would split them.
    pub fn cudabox(&self, arguments: &str) -> Command {
        let mut command = self.command(CUDABOX);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// The same for a verb that opens a box, on this test's runtime.
    pub fn boxed(&self, arguments: &str) -> Command {
        let (verb, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        self.cudabox(&format!("{verb} --runtime {} {rest}", self.runtime.name()))
    }

    /// The path of the pinned cuda-gdb.
    pub fn debugger(&self) -> PathBuf {
        let plan = self.cudabox("run --no-gpu --dry-run true").succeeds().stdout;
        plan.lines()
            .find_map(|line| line.strip_prefix("debugger ")?.split_whitespace().next())
            .unwrap()
            .into()
    }

    /// A shell script in a box.
    pub fn script(&self, options: &str, script: &str) -> Command {
        let mut command = self.boxed(&format!("run {options} sh -c"));
        command.arg(script);
        command
    }

    /// The command lines of the user's live processes, except the one that Podman always leaves.
    pub fn processes(&self) -> Vec<String> {
        self.processes_by_pid().into_iter().map(|(_, command_line)| command_line).collect()
    }

    fn processes_by_pid(&self) -> Vec<(Pid, String)> {
        let home = format!("HOME={}\0", self.home.display());
        let describe = |process: PathBuf| {
            let read = |name| fs::read(process.join(name)).ok();
            let text = |name| Some(String::from_utf8_lossy(&read(name)?).into_owned());
            let is_ours = if is_root() {
                process.metadata().ok()?.uid() == self.uid
            } else {
                text("environ")?.contains(&home) || text("cmdline")?.contains("box-init")
            };
            let pid = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)?;
            let line = text("cmdline")?.replace('\0', " ");
            let is_pause = ["podman ", "catatonit -P "].iter().any(|it| line.ends_with(it));
            (is_ours && !line.is_empty() && !is_pause).then_some((pid, line))
        };
        entries("/proc").into_iter().filter_map(describe).collect()
    }

    /// Like `pkill -9 -f`, for this user only. The processes are stopped first, so that none can
    /// react to the death of another. Returns how many there were.
    pub fn kill_matching(&self, is_match: impl Fn(&str) -> bool) -> usize {
        let mut victims = self.processes_by_pid();
        victims.retain(|(_, command_line)| is_match(command_line));
        for signal in [Signal::STOP, Signal::KILL] {
            victims.iter().for_each(|&(pid, _)| kill_process(pid, signal).unwrap_or(()));
        }
        victims.len()
    }

    /// The user's processes of this name, oldest first.
    pub fn pids_named(&self, name: &str) -> Vec<Pid> {
        let matching = entries("/proc").into_iter().filter(|process| {
            process.metadata().is_ok_and(|it| it.uid() == self.uid)
                && fs::read_to_string(process.join("comm")).is_ok_and(|it| it.trim() == name)
        });
        let numbers = matching.filter_map(|process| process.file_name()?.to_str()?.parse().ok());
        numbers.filter_map(Pid::from_raw).collect()
    }

    /// The IDs of the user's containers on this test's engine.
    pub fn containers(&self) -> Vec<String> {
        if matches!(self.runtime, Runtime::Bwrap | Runtime::Landlock) {
            return Vec::new();
        }
        let list =
            format!("{} ps -aq --filter label=cudabox.uid={}", self.runtime.name(), self.uid);
        self.shell(&list).succeeds().stdout.lines().map(Into::into).collect()
    }

    #[track_caller]
    pub fn has_no_process_left(&self) {
        assert!(becomes_true(|| self.processes().is_empty()), "left: {:?}", self.processes());
    }

    #[track_caller]
    pub fn has_nothing_running(&self) {
        self.has_no_process_left();
        assert_eq!(self.containers(), [""; 0]);
    }
}

/// Without root every test is the same Unix user, so they run in turn and must leave nothing.
impl Drop for User {
    fn drop(&mut self) {
        // The homes are in memory, and Podman keeps a whole copy of an image for each layer.
        let _ = fs::remove_dir_all(self.home.join(".local/share/containers"));
        if !is_root() {
            Command::new("chmod").args(["-R", "u+rwx", "/tmp", "/var/tmp"]).run();
            Command::new("find").args(["/tmp", "/var/tmp", "-mindepth", "1", "-delete"]).run();
        }
    }
}

fn create_account(uid: u32, number: u32, home: &Path) {
    let name = format!("user{number}");
    append("/etc/passwd", &format!("{name}:x:{uid}:{uid}::{}:/bin/sh\n", home.display()));
    append("/etc/group", &format!("{name}:x:{uid}:\n"));
    if number == 0 {
        append("/etc/group", &format!("team:x:{TEAM}:\n"));
    }
    for ranges in ["/etc/subuid", "/etc/subgid"] {
        append(ranges, &format!("{name}:{}:65536\n", 1_000_000 + number * 65_536));
    }
}

fn append(path: impl AsRef<Path>, text: &str) {
    let mut file = OpenOptions::new().append(true).create(true).open(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

pub fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
