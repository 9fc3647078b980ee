//! The keeper process: makes the container, waits for it to end, and sees it removed.

use std::fs;
use std::path::Path;

use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions, WaitContainerOptions,
};
use futures_util::StreamExt;

use super::client::{Client, failure, status_of};
use super::host_view::HostView;
use super::{ContainerSpec, ORDER, asynchronous_runtime, container};
use crate::error::{Context, Error, Result};
use crate::probe::mounts::Root;

const NOT_FOUND: Option<u16> = Some(404);

/// Carries out the order in a session's directory.
pub fn keep(directory: &Path) -> Result<()> {
    asynchronous_runtime()?.block_on(carry_out(directory))
}

async fn carry_out(directory: &Path) -> Result<()> {
    let order = fs::read(directory.join(ORDER)).context("cannot read the container's order")?;
    let order: ContainerSpec =
        serde_json::from_slice(&order).context("cannot read the container's order")?;
    let client = Client::connect(order.engine, directory).await?;
    let name = format!("cudabox-{}", order.session);
    let outcome = match create(&client, &order, &name, directory).await {
        Ok(()) => run(&client, &name).await,
        Err(error) => Err(error),
    };
    remove(&client, &name).await;
    outcome.map_err(|error| error.hint(format!("see whether `{} run` works for you", order.engine)))
}

async fn create(
    client: &Client,
    order: &ContainerSpec,
    name: &str,
    directory: &Path,
) -> Result<()> {
    let root = if order.layout.image.is_some() { Root::default() } else { Root::probe() };
    let host_view = HostView::new(&root)?;
    let image = order.layout.image.as_ref().unwrap_or(&host_view.name);
    let body = container::describe(order, &root, image, directory)?;
    let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
    let create = async || client.api.create_container(Some(options.clone()), body.clone()).await;
    let created = match create().await {
        Err(error) if status_of(&error) == NOT_FOUND && order.layout.image.is_none() => {
            host_view.load(client).await?;
            create().await
        }
        created => created,
    };
    created.map(drop).map_err(|error| failure("cannot create the container", &error))
}

/// Init writes to its standard error only if it cannot reach cudabox.
async fn run(client: &Client, name: &str) -> Result<()> {
    let start = async {
        let options = AttachContainerOptions { stderr: true, stream: true, ..Default::default() };
        let attached = client.api.attach_container(name, Some(options)).await?;
        client.api.start_container(name, None).await?;
        Ok(attached)
    };
    let mut attached =
        start.await.map_err(|error| failure("cannot start the container", &error))?;
    let mut said = String::new();
    while let Some(Ok(chunk)) = attached.output.next().await {
        said += &chunk.to_string();
    }
    if said.is_empty() {
        return Ok(());
    }
    Err(Error::new("the box's init did not start").causes(said.lines().map(str::to_owned)))
}

/// The engine removes a container that has run, and may be in the middle of that.
async fn remove(client: &Client, name: &str) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    if let Err(error) = client.api.remove_container(name, Some(options)).await
        && status_of(&error) != NOT_FOUND
    {
        let removal = WaitContainerOptions { condition: "removed".into() };
        client.api.wait_container(name, Some(removal)).next().await;
    }
}
