//! Reaches an engine, provided that it is on this machine and can keep the user's identity.

use std::cell::OnceCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use tempfile::TempDir;

use super::Engine;
use super::service::Service;
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};
use crate::sys::signals::BlockedSignals;

const DOCKER_SOCKET: &str = "unix:///var/run/docker.sock";
/// Every Podman serves this one. To say its version it searches the package database, which takes
/// longer than a whole launch.
const PODMAN_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 40 };
const FIRST_ANSWER: Duration = Duration::from_secs(10);
const LATER_ANSWERS: Duration = Duration::from_secs(50);

pub struct Client {
    pub engine: Engine,
    pub api: Docker,
    service: Option<Service>,
}

impl Client {
    /// Podman's service keeps its socket in `directory`.
    pub async fn connect(engine: Engine, directory: &Path) -> Result<Self> {
        let (api, service) = match engine {
            Engine::Docker => (greet_docker().await?, None),
            Engine::Podman => {
                let service = Service::start(directory)?;
                let api = Docker::connect_with_unix(&service.socket(), 0, &PODMAN_API);
                (api.map_err(|error| silent(engine, &error))?, Some(service))
            }
        };
        Ok(Self { engine, api: api.with_timeout(LATER_ANSWERS), service })
    }
}

async fn greet_docker() -> Result<Docker> {
    let socket = docker_socket()?;
    let greet = async {
        let api = Docker::connect_with_unix(&socket, FIRST_ANSWER.as_secs(), API_DEFAULT_VERSION)?;
        let api = api.negotiate_version().await?;
        api.version().await.map(|version| (api, version))
    };
    let (api, version) = greet.await.map_err(|error| silent(Engine::Docker, &error))?;
    if version.platform.is_some_and(|platform| platform.name.contains("Docker Desktop")) {
        return Err(elsewhere("Docker Desktop, a virtual machine"));
    }
    if version.components.iter().flatten().any(|it| it.name.contains("Podman")) {
        return Err(Error::new("its socket is really Podman's").hint("use --runtime podman"));
    }
    Ok(api)
}

fn silent(engine: Engine, error: &ApiError) -> Error {
    failure("it does not answer", error).hint(format!("see whether `{engine} info` works"))
}

/// A client for work that comes before a box, such as pulling its image.
pub struct Connection {
    client: Client,
    runtime: tokio::runtime::Runtime,
    _directory: TempDir,
    /// Last, so that a signal takes effect only once all else is cleared away.
    blocked_signals: OnceCell<BlockedSignals>,
}

impl Connection {
    pub fn to(engine: Engine) -> Result<Self> {
        let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
        let runtime = super::asynchronous_runtime()?;
        let mut client = runtime.block_on(Client::connect(engine, directory.path()))?;
        // An engine may not answer a build or a pull until it has taken in all of it.
        client.api.set_timeout(Duration::from_secs(3600));
        Ok(Self { client, runtime, _directory: directory, blocked_signals: OnceCell::new() })
    }

    /// The first engine that answers, of those that this choice allows.
    pub fn first(choice: RuntimeChoice) -> Result<Self> {
        let mut refusal = Error::new("images need Docker or Podman");
        let engines = Engine::allowed_by(choice);
        if engines.is_empty() {
            return Err(refusal.hint("add --runtime docker or podman, or use --image none"));
        }
        for engine in engines {
            match Self::to(engine) {
                Ok(connection) => return Ok(connection),
                Err(error) => refusal = refusal.failed_with(engine, &error),
            }
        }
        Err(refusal)
    }

    pub fn engine(&self) -> Engine {
        self.client.engine
    }

    /// From now until the connection is dropped.
    pub(super) fn blocked_signals(&self) -> &BlockedSignals {
        self.blocked_signals.get_or_init(BlockedSignals::begin)
    }

    pub(super) fn service(&self) -> Option<&Service> {
        self.client.service.as_ref()
    }

    pub(super) fn api(&self) -> &Docker {
        &self.client.api
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}

/// The socket that the `docker` command would use.
fn docker_socket() -> Result<String> {
    let host = bollard::context::resolve_host(DOCKER_SOCKET)
        .context("cannot read Docker's current context")
        .map_err(|error| error.hint("`docker context use default` resets it"))?;
    let Some(path) = host.strip_prefix("unix://") else {
        // The rest may hold a password.
        let scheme = host.split_once("://").map_or("tcp", |(scheme, _)| scheme);
        return Err(elsewhere(&format!("a {scheme}:// address")));
    };
    let connection = UnixStream::connect(path).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => "ask to join the group docker, then log in again",
            _ => "install Docker, or start it with `sudo systemctl start docker`",
        };
        Error::new(format!("cannot connect to {path}")).because(&error).hint(hint)
    })?;
    let daemon =
        rustix::net::sockopt::socket_peercred(connection).context("cannot ask who it is")?;
    if daemon.uid == rustix::process::geteuid() && !daemon.uid.is_root() {
        return Err(Error::new("rootless Docker can keep neither your user ID nor your network")
            .hint("use --runtime bwrap or --runtime podman, which need no root either"));
    }
    Ok(path.to_owned())
}

fn elsewhere(place: &str) -> Error {
    Error::new(format!("DOCKER_HOST or the Docker context points to {place}"))
        .cause("the GPUs and files that cudabox probed are this machine's")
        .hint("unset DOCKER_HOST, or run `docker context use default`")
}

/// An error in the engine's own words.
pub fn failure(attempt: &str, error: &ApiError) -> Error {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => {
            Error::new(attempt).cause(message.trim())
        }
        error => Error::new(attempt).because(error),
    }
}

pub fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
