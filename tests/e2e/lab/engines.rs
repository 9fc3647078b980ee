//! The real runtimes that the suite runs on.

use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use super::confined::PLACE;
use crate::support::{Ready, eventually, is_root};

/// The group that may use the lab's Docker.
pub const DOCKER_GROUP: u32 = 60_900;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Bwrap,
    Docker,
    Podman,
    Landlock,
}

impl Runtime {
    pub const WITH_NAMESPACES: [Self; 3] = [Self::Bwrap, Self::Docker, Self::Podman];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Landlock => "landlock",
        }
    }

    pub fn ready(self) -> Ready {
        let programs: &[&str] = match self {
            Self::Landlock => return crate::support::needs_landlock(),
            _ if PLACE.is_some() => return Err(format!("{} needs namespaces", self.name())),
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
            // It ends with the lab.
            static DAEMON: OnceLock<(Child, String)> = OnceLock::new();
            DAEMON.get_or_init(|| start_docker("docker"));
        }
        Ok(())
    }
}

pub fn installed(programs: &[&str]) -> Ready {
    let missing = programs.iter().find(|program| which::which(program).is_err());
    missing.map_or(Ok(()), |program| Err(format!("{program} is not installed")))
}

/// Returns the daemon and its address. The one named `docker` has the usual socket.
pub fn start_docker(name: &str) -> (Child, String) {
    let (files, socket) = (format!("/srv/lab/{name}"), format!("unix:///run/{name}.sock"));
    std::fs::write(format!("{files}.json"), "{}").unwrap();
    let log = File::create(format!("{files}.log")).unwrap();
    let daemon = Command::new("dockerd")
        .args([format!("--config-file={files}.json"), format!("--data-root={files}")])
        .args([format!("--exec-root=/run/{name}"), format!("--pidfile=/run/{name}.pid")])
        .args([
            "--storage-driver=overlay2",
            "--iptables=false",
            "--ip-forward=false",
            "--bridge=none",
        ])
        .args([format!("--group={DOCKER_GROUP}"), format!("--host={socket}")])
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let mut ask = Command::new("docker");
    ask.args(["--host", &socket, "version"]).env_clear().env("PATH", super::user::PATH);
    eventually("Docker answers", || ask.output().unwrap().status.success());
    (daemon, socket)
}
