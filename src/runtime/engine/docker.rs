//! Connects to the Docker daemon, if that daemon runs on this machine and can run a container under
//! the user's own ID.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};

use super::Engine;
use super::client::no_answer;
use crate::error::{Context, Error, Result};
use crate::probe::user;
use crate::sys::socket::peer_credentials;

const DEFAULT_SOCKET: &str = "unix:///var/run/docker.sock";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn connect() -> Result<Docker> {
    let socket = socket_path()?;
    let handshake = async {
        let api =
            Docker::connect_with_unix(&socket, CONNECT_TIMEOUT.as_secs(), API_DEFAULT_VERSION)?;
        let api = api.negotiate_version().await?;
        api.version().await.map(|version| (api, version))
    };
    let (api, version) = handshake.await.map_err(|error| no_answer(Engine::Docker, &error))?;
    if version.platform.is_some_and(|platform| platform.name.contains("Docker Desktop")) {
        return Err(not_local("Docker Desktop, a virtual machine"));
    }
    if version.components.iter().flatten().any(|it| it.name.contains("Podman")) {
        return Err(Error::new("its socket belongs to Podman").hint("use --runtime podman"));
    }
    Ok(api)
}

/// The socket that the `docker` command would use.
fn socket_path() -> Result<String> {
    let host = bollard::context::resolve_host(DEFAULT_SOCKET)
        .context("cannot read Docker's current context")
        .map_err(|error| error.hint("run `docker context use default` to reset it"))?;
    let Some(path) = host.strip_prefix("unix://") else {
        // The rest of the address may contain a password.
        let scheme = host.split_once("://").map_or("tcp", |(scheme, _)| scheme);
        return Err(not_local(&format!("a {scheme}:// address")));
    };
    let connection = UnixStream::connect(path).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => "ask to join the group docker, then log in again",
            _ => "install Docker, or start it with `sudo systemctl start docker`",
        };
        Error::new(format!("cannot connect to {path}")).caused_by(&error).hint(hint)
    })?;
    let daemon =
        peer_credentials(&connection).context("cannot find out which user runs the daemon")?;
    // The kernel gives no ID for a process outside this container.
    if daemon.pid == 0 {
        return Err(Error::new("its daemon is outside this container, and cannot see these files")
            .hint("use --runtime landlock, or run cudabox on the host"));
    }
    // A daemon that runs as this user, and not as root, is rootless Docker.
    if daemon.uid == user::uid() && daemon.uid != 0 {
        return Err(Error::new("rootless Docker can keep neither your user ID nor your network")
            .hint("use --runtime bwrap or --runtime podman, which also work without root"));
    }
    Ok(path.to_owned())
}

fn not_local(daemon: &str) -> Error {
    Error::new(format!("DOCKER_HOST or the Docker context points to {daemon}"))
        .cause("the GPUs and files that cudabox probed are this machine's")
        .hint("unset DOCKER_HOST, or run `docker context use default`")
}
