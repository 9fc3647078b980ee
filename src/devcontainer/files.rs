//! The files of a `.devcontainer`.
//!
//! `devcontainer.json` cannot choose devices at start-up, but its `initializeCommand` runs before
//! the Compose files are read. So everything that depends on the machine goes into a second
//! Compose file, which that command writes and Git ignores.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::getegid;
use serde_json::{Map, Value, json};

use crate::editors::vscode;
use crate::error::{Context, Error, Result};
use crate::init::devcontainer::CHECK_VERB;
use crate::probe::user;
use crate::protocol::inside;
use crate::sys::fs::replace;

pub const DIRECTORY: &str = ".devcontainer";
pub const GENERATED: &str = "compose.generated.yaml";
pub const SERVICE: &str = "cudabox";
pub const PREPARE_VERB: &str = "prepare-devcontainer";

/// The paths and texts of a new devcontainer's files.
pub fn fresh(base: &str) -> Result<[(PathBuf, String); 2]> {
    let user = names_its_user(base).then(remote_user);
    let mut definition = json!({
        "initializeCommand": prepare_command(user.as_deref()),
        "dockerComposeFile": ["compose.yaml", GENERATED],
        "service": SERVICE,
        "workspaceFolder": "${localWorkspaceFolder}",
        "updateRemoteUserUID": false,
        "postStartCommand": check_command(),
        "remoteEnv": remote_variables(&Value::Null),
        "customizations": {"vscode": {
            "extensions": [vscode::EXTENSION],
            "settings": {"launch": launch_settings()},
        }},
    });
    user.into_iter().for_each(|user| definition["remoteUser"] = user.into());
    let definition = serde_json::to_string_pretty(&definition).context("cannot write JSON")?;
    let compose = format!("{}services:\n  {SERVICE}:\n    image: \"{base}\"\n", compose_heading());
    let directory = Path::new(DIRECTORY);
    Ok([
        (directory.join("compose.yaml"), compose),
        (directory.join("devcontainer.json"), definition + "\n"),
    ])
}

pub fn prepare_command(remote_user: Option<&str>) -> Vec<String> {
    let command = ["cudabox", PREPARE_VERB, "${localWorkspaceFolder}"].map(Into::into);
    command.into_iter().chain(remote_user.map(|user| format!("--user={user}"))).collect()
}

/// The editor shows this command's error.
pub fn check_command() -> Value {
    inside::command_in_image(inside::ROOT).into_iter().chain([CHECK_VERB.into()]).collect()
}

/// Whether this text names one of Microsoft's images, which have a `remoteUser` in a label.
pub fn names_its_user(text: &str) -> bool {
    text.contains("/devcontainers/")
}

/// Only another `remoteUser` overrides an image's own. Docker would look a name up in the image, so
/// it must be numbers.
pub fn remote_user() -> String {
    format!("${{localEnv:UID:{}}}:${{localEnv:GID:{}}}", user::uid(), getegid().as_raw())
}

/// Fails unless the editor is about to enter the container as this user.
pub fn check_remote_user(given: &str) -> Result<()> {
    let own = format!("{}:{}", user::uid(), getegid().as_raw());
    (given == own).then_some(()).ok_or_else(|| {
        Error::new(format!("the editor would enter the container as {given}, and you are {own}"))
            .hint("run `export UID GID=$(id -g)`, and start the editor from that shell")
    })
}

pub fn compose_heading() -> String {
    format!(
        "# At each start, cudabox adds the GPU, the driver, the debugger and you in {GENERATED}.\n"
    )
}

/// cudabox's part of `remoteEnv`, given the project's `own`.
pub fn remote_variables(own: &Value) -> Map<String, Value> {
    let bin = inside::path(inside::BIN).display().to_string();
    let lists = [("PATH", &*bin, "/usr/bin"), ("LD_LIBRARY_PATH", inside::DRIVER, inside::DRIVER)];
    let lists = lists.map(|(name, first, default)| {
        let images = format!("${{containerEnv:{name}:{default}}}");
        (name, format!("{first}:{}", own[name].as_str().unwrap_or(&images)))
    });
    // VS Code forwards the display into every container, and has no setting for X11.
    let displays = ["DISPLAY", "WAYLAND_DISPLAY"].map(|name| (name, String::new()));
    lists.into_iter().chain(displays).map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn launch_settings() -> Value {
    let debugger = inside::path(inside::BIN).join("cuda-gdb").display().to_string();
    json!({"version": "0.2.0", "configurations": vscode::configurations(&debugger, vscode::PYTHON_ON_PATH)})
}

/// The generated file's text. Each `$` is doubled, so that Compose does not read a variable.
pub fn generated(project_name: &str, service: &str, keys: &Value) -> Result<String> {
    let file = json!({"name": project_name, "services": {service: keys}});
    let file = serde_json::to_string_pretty(&file).context("cannot write JSON")?;
    Ok(format!(
        "# Written by cudabox for this machine and this start.\n{}\n",
        file.replace('$', "$$")
    ))
}

pub fn install_generated(project: &Path, text: &str) -> Result<()> {
    let path = project.join(DIRECTORY).join(GENERATED);
    // The file is removed first, because a stranger's repository could have a symbolic link there.
    let _ = fs::remove_file(&path);
    replace(&path, text.as_bytes(), 0o600)
}

/// Fails unless `project` has a devcontainer.
pub fn check(project: &Path) -> Result<()> {
    project.join(DIRECTORY).is_dir().then_some(()).ok_or_else(|| {
        Error::new(format!("{} has no {DIRECTORY}", project.display()))
            .hint("run `cudabox init devcontainer`")
    })
}
