//! The real runtimes that the suite runs on.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::OnceLock;

use crate::support::{Ready, eventually, is_root};

/// The group that may use the lab's Docker.
pub const DOCKER_GROUP: u32 = 60_900;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Bwrap,
    Docker,
    Podman,
}

impl Runtime {
    pub const ALL: [Self; 3] = [Self::Bwrap, Self::Docker, Self::Podman];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn ready(self) -> Ready {
        let programs: &[&str] = match self {
            // cudabox fetches its own.
            Self::Bwrap => return Ok(()),
            Self::Docker => &["dockerd", "docker"],
            Self::Podman => &["podman", "crun", "runc", "newuidmap"],
        };
        if !is_root() {
            return Err(format!("only root can give {} a private set-up", self.name()));
        }
        installed(programs)?;
        if self == Self::Docker {
            static DAEMON: OnceLock<()> = OnceLock::new();
            DAEMON.get_or_init(start_docker);
        }
        Ok(())
    }
}

pub fn installed(programs: &[&str]) -> Ready {
    let missing = programs.iter().find(|program| which::which(program).is_err());
    missing.map_or(Ok(()), |program| Err(format!("{program} is not installed")))
}

/// On the usual socket, which is private to the lab.
#[expect(clippy::zombie_processes, reason = "the daemon ends with the lab")]
fn start_docker() {
    std::fs::write("/srv/lab/daemon.json", "{}").unwrap();
    let log = File::create("/srv/lab/dockerd.log").unwrap();
    Command::new("dockerd")
        .args(["--config-file=/srv/lab/daemon.json", "--data-root=/srv/lab/docker"])
        .args(["--storage-driver=vfs", "--iptables=false", "--ip-forward=false", "--bridge=none"])
        .arg(format!("--group={DOCKER_GROUP}"))
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    eventually("Docker answers", || {
        UnixStream::connect("/run/docker.sock").is_ok()
            && Command::new("docker")
                .arg("version")
                .env_clear()
                .env("PATH", super::user::PATH)
                .output()
                .unwrap()
                .status
                .success()
    });
}
