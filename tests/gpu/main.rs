//! The tests that need a real GPU. Run them with `cargo test --test gpu`.
//!
//! They run as the current user, with that user's configuration, on each runtime that is available.

mod additions;
mod attach;
mod broken_tmp;
mod crashes;
mod debugging;
mod detached;
mod diagnosis;
mod guide;
mod integrations;
mod reports;
mod sharing;
#[allow(dead_code, reason = "the end-to-end suite uses the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use libtest_mimic::Arguments;
use tempfile::TempDir;

use self::support::namespace::Identity;
use self::support::run::Run;
use self::support::{Ready, needs_root, trial};

type Test = (&'static str, fn(&Workspace) -> Ready);

/// The directories whose files are copied into each workspace.
const SOURCES: [&str; 3] = ["examples", "tests/fixtures", "tests/fixtures/bugs"];

/// A directory that any user can read, with cudabox and the examples in it.
struct Workspace {
    directory: TempDir,
    runtime: &'static str,
}

/// An ordinary user that needs no account.
struct OtherUser {
    identity: Identity,
    home: PathBuf,
}

impl Drop for OtherUser {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(format!("/var/tmp/cudabox-{}", self.identity.uid));
    }
}

impl Workspace {
    fn new(runtime: &'static str) -> Result<Self, String> {
        check_machine(runtime)?;
        // It is not in /tmp, because some tests mount another directory there.
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(env!("CARGO_BIN_EXE_cudabox"), directory.path().join("cudabox")).unwrap();
        let sources = SOURCES.map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join(it));
        for entry in sources.iter().flat_map(|it| fs::read_dir(it).unwrap()).flatten() {
            if entry.path().is_file() {
                fs::copy(entry.path(), directory.path().join(entry.file_name())).unwrap();
            }
        }
        Ok(Self { directory, runtime })
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory);
        command
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    /// `cudabox` with these arguments, split as a shell would split them.
    fn cudabox(&self, arguments: &str) -> Command {
        let mut command = self.command(self.directory.path().join("cudabox"));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// The same for a verb that opens a box, on this test's runtime.
    fn boxed(&self, arguments: &str) -> Command {
        let (verb, rest) = arguments.split_once(' ').unwrap();
        self.cudabox(&format!("{verb} --runtime {} {rest}", self.runtime))
    }

    fn other_user(&self, number: u32) -> Result<OtherUser, String> {
        needs_root("to be other users")?;
        (self.runtime != "podman").then_some(()).ok_or("its users have no subordinate IDs")?;
        let (uid, home) = (61_990 + number, self.directory.path().join(format!("home{number}")));
        fs::create_dir(&home).unwrap();
        chown(&home, Some(uid), None).unwrap();
        let shared = ["/run/docker.sock", "/dev/nvidiactl"].into_iter().flat_map(fs::metadata);
        let groups = shared.map(|file| file.gid()).filter(|&group| group != 0).collect();
        Ok(OtherUser { identity: Identity { uid, groups }, home })
    }

    /// Builds an example with the host's own nvcc, as a user with a toolkit would.
    fn build(&self, name: &str) -> Ready {
        self.build_with(name, "-g -G")
    }

    fn build_with(&self, name: &str, flags: &str) -> Ready {
        which::which("nvcc").map_err(|_| "needs nvcc on PATH")?;
        self.shell(&format!("nvcc {flags} -arch=native -o {name} {name}.cu")).succeeds();
        Ok(())
    }
}

/// Only a missing GPU or runtime skips a test. This does not ask cudabox, whose errors must fail.
fn check_machine(runtime: &str) -> Ready {
    let has_gpu = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| fs::exists(node).unwrap());
    has_gpu.then_some(()).ok_or("this machine has no NVIDIA GPU")?;
    let (probe, missing) = match runtime {
        "bwrap" => (vec!["unshare", "--user", "true"], "user namespaces are forbidden".into()),
        "landlock" => return support::needs_landlock(),
        engine => (vec![engine, "info"], format!("`{engine} info` does not work")),
    };
    let output = Command::new(probe[0]).args(&probe[1..]).output();
    output.is_ok_and(|it| it.status.success()).then_some(()).ok_or(missing)
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // There may be only one GPU.
    arguments.test_threads = Some(1);
    let modules = [
        debugging::TESTS,
        additions::TESTS,
        detached::TESTS,
        diagnosis::TESTS,
        sharing::TESTS,
        attach::TESTS,
        crashes::TESTS,
        reports::TESTS,
        integrations::TESTS,
    ];
    let mut trials = Vec::new();
    for runtime in ["bwrap", "docker", "podman", "landlock"] {
        // An engine's daemon would not see the broken /tmp, which only one command has.
        let broken_tmp = if runtime == "bwrap" { broken_tmp::TESTS } else { &[] };
        for (name, test) in modules.into_iter().flatten().chain(broken_tmp) {
            trials
                .push(trial(format!("{runtime}::{name}"), move || test(&Workspace::new(runtime)?)));
        }
    }
    for bug in support::bugs::all() {
        let name = format!("bugs::{}", bug.name);
        trials.push(trial(name, move || reports::finds(&bug, &Workspace::new("bwrap")?)));
    }
    for (number, transcript) in guide::transcripts().enumerate() {
        let replay = move || guide::replay(transcript, &Workspace::new("bwrap")?);
        trials.push(trial(format!("guide::{number}"), replay));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
