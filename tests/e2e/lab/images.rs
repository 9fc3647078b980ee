//! A real base image, and a real registry that wants a password.

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::CACHE;
use super::engines::{Runtime, installed};
use super::user::{PATH, User};
use crate::support::run::{Ended, Run};
use crate::support::sshd::free_port;
use crate::support::{Ready, eventually};

pub const PASSWORD: &str = "hush-password";
/// Debian's essential packages: no debugger, no CUDA and no driver.
pub const BASE: &str = "team/base:1";

pub fn ready() -> Ready {
    Runtime::Docker.ready()?;
    installed(&["mmdebstrap", "docker-registry", "htpasswd"])
}

/// The address of the registry, which has [`BASE`].
#[expect(clippy::zombie_processes, reason = "the registry ends with the lab")]
pub fn registry() -> &'static str {
    static ADDRESS: OnceLock<String> = OnceLock::new();
    ADDRESS.get_or_init(|| {
        let address = format!("127.0.0.1:{}", free_port());
        let login = Command::new("htpasswd").args(["-nbB", "member", PASSWORD]).succeeds();
        fs::write("/srv/lab/htpasswd", login.stdout).unwrap();
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: /srv/lab/registry}}}}\n\
             http: {{addr: '{address}'}}\nauth: {{htpasswd: {{realm: lab, path: /srv/lab/htpasswd}}}}"
        );
        fs::write("/srv/lab/registry.yaml", settings).unwrap();
        let mut serve = Command::new("docker-registry");
        serve.args(["serve", "/srv/lab/registry.yaml"]).stdout(Stdio::null()).stderr(Stdio::null());
        serve.spawn().unwrap();
        eventually("the registry answers", || TcpStream::connect(&address).is_ok());

        let image = format!("{address}/{BASE}");
        let publish = format!(
            "docker import --change 'ENV PATH=/opt/team/bin:/usr/bin:/bin FLAVOUR=team' {} {image} && \
             echo {PASSWORD} | docker login --username member --password-stdin {address} && \
             docker push {image} && docker tag {image} lab-base && docker rmi {image}",
            base_archive()
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &publish]).env_clear().env("PATH", PATH).env("HOME", "/srv/lab").succeeds();
        address
    })
}

/// Lasts from one run to the next.
fn base_archive() -> String {
    let archive = format!("{CACHE}/base.tar");
    if !fs::exists(&archive).unwrap() {
        let unwanted = ["share/doc", "share/man", "share/info", "share/locale", "lib/*/gconv"];
        let mut command = Command::new("mmdebstrap");
        command.args(unwanted.map(|path| format!("--dpkgopt=path-exclude=/usr/{path}/*")));
        command.args(["--variant=essential", "--format=tar", "--skip=output/dev", "bookworm"]);
        // Not `run`, whose time limit is too short for a slow download.
        Ended::from(command.arg(format!("{archive}.partial")).output().unwrap()).exits(0);
        fs::rename(format!("{archive}.partial"), &archive).unwrap();
    }
    archive
}

impl User {
    /// Logs in to the registry as `docker login` does, and returns the name of its image.
    pub fn logs_in(&self) -> String {
        let address = registry();
        let registries = format!("[[registry]]\nlocation = \"{address}\"\ninsecure = true\n");
        self.file(".config/containers/registries.conf", registries);
        let mut login =
            self.shell(&format!("docker login --username member --password-stdin {address}"));
        login.feed(PASSWORD.into()).exits(0);
        format!("{address}/{BASE}")
    }

    /// Runs this test's engine with these arguments.
    pub fn engine(&self, arguments: &str) -> Ended {
        self.shell(&format!("{} {arguments}", self.runtime.name())).run()
    }
}
