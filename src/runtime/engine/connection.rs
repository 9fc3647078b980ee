//! A blocking client of Docker or Podman, for the work that is done before a box starts, such as
//! pulling its image.

use std::time::Duration;

use bollard::Docker;
use tempfile::TempDir;

use super::Engine;
use super::client::Client;
use crate::config::RuntimeChoice;
use crate::error::{Context, Error, Result};

pub struct Connection {
    client: Client,
    runtime: tokio::runtime::Runtime,
    _directory: TempDir,
}

impl Connection {
    pub fn to(engine: Engine) -> Result<Self> {
        let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
        let runtime = super::asynchronous_runtime()?;
        let mut client = runtime.block_on(Client::connect(engine, directory.path()))?;
        // An engine may not answer a pull until it has received all the data.
        client.api.set_timeout(Duration::from_secs(3600));
        Ok(Self { client, runtime, _directory: directory })
    }

    /// Connects to the first engine that `choice` allows and that answers.
    pub fn first(choice: RuntimeChoice) -> Result<Self> {
        let mut failure = Error::new("images need Docker or Podman");
        let engines = Engine::allowed_by(choice);
        if engines.is_empty() {
            return Err(failure.hint("add --runtime docker or podman, or use --image none"));
        }
        for engine in engines {
            match Self::to(engine) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = failure.failed_with(engine, &error),
            }
        }
        Err(failure)
    }

    pub fn engine(&self) -> Engine {
        self.client.engine
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    pub(super) fn api(&self) -> &Docker {
        &self.client.api
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}
