//! The keeper: a second cudabox process that drives Docker or Podman. It creates the container,
//! waits for the container to end, and removes it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};
use std::{fs, io};

use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};
use futures_util::StreamExt;
use futures_util::future::select;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::changes::Container;
use super::client::{Client, NOT_FOUND, failure, status_of};
use super::host_view::HostView;
use super::{Connection, ContainerSpec, Engine, asynchronous_runtime, container};
use crate::error::{Error, Result};
use crate::plan::SessionPaths;
use crate::probe::mounts::Root;
use crate::probe::user;
use crate::protocol::{IMAGE_UNCHANGED, OPEN_VERB, OpenRequest, inside};

/// The hidden verb that runs [`keep_container`].
pub const KEEPER_VERB: &str = "box-keeper";

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// What is known of a container's own files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NeverRan,
    Unchanged,
    MayHaveChanged,
}

/// Runs a session's container. The working directory must be the session's directory, which holds
/// the container's description.
pub fn keep_container() -> Result<()> {
    let _ = rustix::thread::set_name(c"box-keeper");
    let directory = user::working_directory()?;
    let spec = read_spec(&directory)
        .ok_or_else(|| Error::new("cannot read the container's description"))?;
    asynchronous_runtime()?.block_on(async {
        let client = Client::connect(spec.engine, &directory).await;
        let client = client.inspect_err(|_| forget_container(&directory))?;
        let output = match create(&client, &spec, &directory).await {
            Ok(()) => run(&client, &spec).await,
            Err(error) => Err(error),
        };
        let state = match &output {
            Ok(output) if output == IMAGE_UNCHANGED => State::Unchanged,
            Ok(_) => State::MayHaveChanged,
            Err(_) => State::NeverRan,
        };
        let removed = remove(&client, &spec, &directory, state).await;
        // cudabox shows this error only if init (the box's first process) has not connected.
        let error = match output {
            Ok(output) if output.is_empty() || state == State::Unchanged => return removed,
            Ok(output) => {
                Error::new("the box's init did not start").causes(output.lines().map(Into::into))
            }
            Err(error) => denied_to_root(&spec, &error).map_or(Ok(error), Err)?,
        };
        Err(error.hint(format!("check whether `{} run` works for you", spec.engine)))
    })
}

/// Removes the container of a session whose keeper was killed, if there is one.
pub fn remove_leftover_container(session_directory: &Path) -> Result<()> {
    let Some(spec) = read_spec(session_directory) else {
        return Ok(());
    };
    let connection = Connection::to(spec.engine)?;
    connection.wait(remove(connection.client(), &spec, session_directory, State::MayHaveChanged))
}

fn read_spec(directory: &Path) -> Option<ContainerSpec> {
    serde_json::from_slice(&fs::read(directory.join(ContainerSpec::FILE_NAME)).ok()?).ok()
}

/// Records that the session has no container.
fn forget_container(directory: &Path) {
    let _ = fs::remove_file(directory.join(ContainerSpec::FILE_NAME));
}

async fn create(client: &Client, spec: &ContainerSpec, directory: &Path) -> Result<()> {
    let root = if spec.layout.image.is_some() { Root::default() } else { Root::probe() };
    let host_view = HostView::new(&root)?;
    let image = spec.layout.image.as_ref().unwrap_or(&host_view.name);
    let body = container::describe(spec, &root, image, directory)?;
    let options =
        CreateContainerOptions { name: Some(spec.container_name()), ..Default::default() };
    let create = async || client.api.create_container(Some(options.clone()), body.clone()).await;
    let created = match create().await {
        Err(error) if status_of(&error) == NOT_FOUND && spec.layout.image.is_none() => {
            host_view.load(client).await?;
            create().await
        }
        created => created,
    };
    created.map(drop).map_err(|error| failure("cannot create the container", &error))
}

/// Starts the container, and waits until init has ended. Returns what init wrote to standard error.
async fn run(client: &Client, spec: &ContainerSpec) -> Result<String> {
    let name = &spec.container_name();
    let start = async {
        let options = AttachContainerOptions { stderr: true, stream: true, ..Default::default() };
        let attached = client.api.attach_container(name, Some(options)).await?;
        client.api.start_container(name, None).await?;
        Ok(attached)
    };
    let mut attached =
        start.await.map_err(|error| failure("cannot start the container", &error))?;
    let mut output = String::new();
    let read_to_end = async {
        while let Some(Ok(chunk)) = attached.output.next().await {
            output += &chunk.to_string();
            if let Ok(request) = serde_json::from_str(&output) {
                output.clear();
                // If this fails, init says what the user cannot enter.
                let _ = open_directory(spec, &request);
            }
        }
    };
    // If Podman's monitor process has been killed, the output never ends.
    select(pin!(read_to_end), pin!(wait_until_abandoned())).await;
    Ok(output)
}

/// This uses the engine's command. Through Podman's API, a process would stay for five minutes.
fn open_directory(spec: &ContainerSpec, request: &OpenRequest) -> io::Result<Vec<u8>> {
    let mut command = spec.engine.command();
    command.args(["exec", &format!("--user={0}:{0}", request.owner), &spec.container_name()]);
    command
        .args(spec.layout.init_argv(inside::ROOT.as_ref()))
        .args([OPEN_VERB, "--"])
        .arg(&request.directory);
    crate::sys::command::output(command)
}

/// Explains why Docker's daemon has refused a mount's source, if it has.
fn denied_to_root(spec: &ContainerSpec, error: &Error) -> Option<Error> {
    let message = error.causes.concat();
    let sources = spec.layout.mounts.iter().map(|mount| mount.source.display().to_string());
    let source = sources.filter(|it| message.contains(it)).max_by_key(String::len)?;
    (spec.engine == Engine::Docker && message.contains("permission denied")).then(|| {
        Error::new(format!("Docker cannot enter {source}"))
            .cause("its daemon runs as root, and a share such as NFS may give root no access")
            .hint("add --runtime podman, which runs as you, or work in a copy on a local disk")
    })
}

/// Waits until cudabox has exited, and then one more second, so that init has time to kill the box.
async fn wait_until_abandoned() {
    // Standard error is a pipe to cudabox, and reports an error when its reader is gone.
    // SAFETY: standard error stays open, and stays the same file, for as long as the keeper runs.
    let Ok(pipe) = (unsafe { AsyncFd::register_with_interest(io::stderr(), Interest::ERROR) })
    else {
        return std::future::pending().await;
    };
    let _ = pipe.ready(Interest::ERROR).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// Saves what the program wrote to the container, and removes the container. If the files cannot
/// be saved, the container stays.
async fn remove(
    client: &Client,
    spec: &ContainerSpec,
    directory: &Path,
    state: State,
) -> Result<()> {
    let name = spec.container_name();
    if state != State::NeverRan && spec.can_change_container() {
        let spec_file = directory.join(ContainerSpec::FILE_NAME).metadata();
        let started = spec_file.map_or(0, |file| file.mtime().unsigned_abs());
        Container { client, name: &name, started, is_unchanged: state == State::Unchanged }
            .save_changes(&directory.join(SessionPaths::IMAGE))
            .await?;
    }
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let began = Instant::now();
    // Retry, because the request fails while the engine is already removing the container. It also
    // fails once for a container whose monitor process has been killed.
    while let Err(error) = client.api.remove_container(&name, Some(options.clone())).await
        && status_of(&error) != NOT_FOUND
    {
        if status_of(&error).is_none() || began.elapsed() > REMOVAL_TIMEOUT {
            return Err(failure(&format!("cannot remove the container {name}"), &error));
        }
        tokio::time::sleep(Duration::from_millis(2) + began.elapsed() / 8).await;
    }
    forget_container(directory);
    Ok(())
}
