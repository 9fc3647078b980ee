//! A real sshd on loopback, with throwaway keys.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use super::run::Run;
use super::{eventually, is_root};

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Sshd {
    process: Child,
    directory: PathBuf,
    port: u16,
}

impl Sshd {
    /// Starts an sshd that keeps its files in `directory`, and sets `variables` in each login.
    pub fn start(directory: &Path, variables: &[(&str, String)]) -> Result<Self, String> {
        let program = which::which_in("sshd", Some("/usr/sbin:/usr/bin"), "/")
            .or_else(|_| which::which("sshd"));
        let program = program.map_err(|_| "sshd is not installed")?;
        if is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        for key in ["host", "key"] {
            Command::new("ssh-keygen")
                .args(["-qt", "ed25519", "-N", "", "-f"])
                .arg(directory.join(key))
                .succeeds();
        }
        let (port, path) = (free_port(), directory.display());
        let variables: String =
            variables.iter().map(|(name, value)| format!(" \"{name}={value}\"")).collect();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {path}/host\nAuthorizedKeysFile {path}/key.pub\n\
             PidFile none\nStrictModes no\nPasswordAuthentication no\nSetEnv{variables}\n"
        );
        fs::write(directory.join("sshd_config"), settings).unwrap();
        let mut command = Command::new(program);
        command
            .arg("-Def")
            .arg(directory.join("sshd_config"))
            .stderr(File::create(directory.join("log")).unwrap());
        let process = command.spawn().unwrap();
        eventually("sshd answers", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Ok(Self { process, directory: directory.into(), port })
    }

    /// The text of an ssh client configuration that names this sshd `server`.
    pub fn client_settings(&self, user: &str) -> String {
        format!(
            "Host server\nHostName 127.0.0.1\nPort {}\nUser {user}\nIdentityFile {}/key\nBatchMode yes\n\
             StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n",
            self.port,
            self.directory.display()
        )
    }

    /// How many times a client has logged in.
    pub fn logins(&self) -> usize {
        fs::read_to_string(self.directory.join("log"))
            .unwrap()
            .matches("Accepted publickey")
            .count()
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
