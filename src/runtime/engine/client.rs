//! The API client for Docker or Podman, and the conversion of its errors.

use std::path::Path;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{ClientVersion, Docker};

use super::podman::PodmanService;
use super::{Engine, docker};
use crate::error::{Error, Result};

/// Every Podman supports this API version. Asking Podman for its version would take longer than a
/// whole launch, because it searches the system's package database.
const PODMAN_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 40 };
const REQUEST_TIMEOUT: Duration = Duration::from_secs(50);
/// A result of [`status_of`].
pub const NOT_FOUND: Option<u16> = Some(404);

pub struct Client {
    pub engine: Engine,
    pub api: Docker,
    /// Present if the engine is Podman.
    _service: Option<PodmanService>,
}

impl Client {
    /// Podman's service keeps its socket in `directory`.
    pub async fn connect(engine: Engine, directory: &Path) -> Result<Self> {
        let (api, service) = match engine {
            Engine::Docker => (docker::connect().await?, None),
            Engine::Podman => {
                let service = PodmanService::start(directory)?;
                let api = Docker::connect_with_unix(&service.socket(), 0, &PODMAN_API);
                (api.map_err(|error| no_answer(engine, &error))?, Some(service))
            }
        };
        Ok(Self { engine, api: api.with_timeout(REQUEST_TIMEOUT), _service: service })
    }
}

pub(super) fn no_answer(engine: Engine, error: &ApiError) -> Error {
    failure("it does not answer", error).hint(format!("check whether `{engine} info` works"))
}

/// An error whose cause is the engine's own message.
pub fn failure(attempt: &str, error: &ApiError) -> Error {
    match error {
        ApiError::DockerResponseServerError { message, .. }
        | ApiError::DockerStreamError { error: message } => {
            Error::new(attempt).cause(message.trim())
        }
        error => Error::new(attempt).caused_by(error),
    }
}

/// The HTTP status, if the engine answered with an error.
pub fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
