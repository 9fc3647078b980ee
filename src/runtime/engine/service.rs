//! Podman's API service, started for one session so that users need not run one.

use std::env;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::error::{Context, Error, Result};
use crate::probe::process;

/// What `--group-add keep-groups` stands for. Podman's Docker-style API has no such option.
pub const KEEP_GROUPS: (&str, &str) = ("run.oci.keep_original_groups", "1");

const SOCKET: &str = "podman.sock";
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Service {
    process: Child,
    directory: File,
}

impl Service {
    pub fn start(directory: &Path) -> Result<Self> {
        let program = which::which("podman")
            .map_err(|_| Error::new("it is not installed").hint("install Podman"))?;
        let log = directory.join("podman.log");
        let spawn = || {
            let mut command = Command::new(std::path::absolute(program)?);
            // If the keeper is killed too, the service ends by itself once it is idle.
            command.args(["system", "service", "--time=5"]);
            command.arg(format!("unix:///proc/self/cwd/{SOCKET}")).current_dir(directory);
            command.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
            // Read from 4.5 on; up to then, Podman takes the annotation from the image.
            if env::var_os("CONTAINERS_CONF_OVERRIDE").is_none() {
                let (file, (key, value)) = (directory.join("containers.conf"), KEEP_GROUPS);
                fs::write(&file, format!("[containers]\nannotations = [\"{key}={value}\"]\n"))?;
                command.env("CONTAINERS_CONF_OVERRIDE", file);
            }
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
            let directory = File::open(directory)?;
            command.process_group(0).spawn().map(|process| Self { process, directory })
        };
        let mut service = spawn().context("cannot start `podman system service`")?;

        let deadline = Instant::now() + PATIENCE;
        while UnixStream::connect(service.socket()).is_err() {
            if !matches!(service.process.try_wait(), Ok(None)) || Instant::now() > deadline {
                let log = fs::read_to_string(log).unwrap_or_default();
                return Err(Error::new("its service did not start")
                    .causes(log.lines().last().map(str::to_owned))
                    .hint("see whether `podman info` works; it needs your ranges in /etc/subuid"));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(service)
    }

    /// Kills what a build is running, which then fails and clears up after itself.
    pub fn end_steps(&self) {
        let (service, outside) = (Pid::from_child(&self.process), process::pid_namespace("self"));
        let is_step = |&pid: &Pid| {
            process::pid_namespace(pid) != outside
                && process::ancestors(pid).any(|it| it == service)
        };
        for step in process::all().filter(is_step) {
            let _ = kill_process(step, Signal::KILL);
        }
    }

    /// Through a descriptor, since the directory's own path may be too long for a socket.
    pub fn socket(&self) -> String {
        format!("/proc/self/fd/{}/{SOCKET}", self.directory.as_raw_fd())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
