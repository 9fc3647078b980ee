//! Starts Podman's API service for one session, so that users do not have to start the service
//! themselves.

use std::env;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::{Context, Error, Result};
use crate::sys::socket::path_in;

/// The annotation that `--group-add keep-groups` sets. Podman's Docker-compatible API does not
/// have that option.
pub const KEEP_GROUPS: (&str, &str) = ("run.oci.keep_original_groups", "1");

const SOCKET: &str = "podman.sock";
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct PodmanService {
    process: Child,
    directory: File,
}

impl PodmanService {
    pub fn start(directory: &Path) -> Result<Self> {
        let program = which::which("podman")
            .map_err(|_| Error::new("it is not installed").hint("install Podman"))?;
        let log = directory.join("podman.log");
        let spawn = || {
            let mut command = Command::new(std::path::absolute(program)?);
            // If cudabox is killed, the service exits after it has been idle for 5 seconds.
            command.args(["system", "service", "--time=5"]);
            command.arg(format!("unix:///proc/self/cwd/{SOCKET}")).current_dir(directory);
            command.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
            // Podman 4.5 and later read this file. Older releases take the annotation from the
            // image.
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

        let deadline = Instant::now() + START_TIMEOUT;
        while UnixStream::connect(service.socket()).is_err() {
            if !matches!(service.process.try_wait(), Ok(None)) || Instant::now() > deadline {
                let log = fs::read_to_string(log).unwrap_or_default();
                return Err(Error::new("its service did not start")
                    .causes(log.lines().last().map(str::to_owned))
                    .hint("check whether `podman info` works; it needs an entry for you in /etc/subuid"));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(service)
    }

    pub fn socket(&self) -> String {
        path_in(&self.directory, SOCKET)
    }
}

impl Drop for PodmanService {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
