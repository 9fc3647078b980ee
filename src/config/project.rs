//! What a project's file may not set, since it may have come from a stranger's repository.

use std::path::Path;

use super::yaml;
use crate::config::{HostChoice, ImageChoice, RuntimeChoice, Settings, ToolchainChoice};
use crate::error::{Error, Result};
use crate::lease::Share;
use crate::probe::mounts::MountRequest;
use crate::probe::user;

pub fn check(path: &Path, text: &str, layer: &Settings) -> Result<()> {
    let Some((key, attempt, line)) = overreach(layer, path.parent().unwrap_or(path)) else {
        return Ok(());
    };
    let place = yaml::place(path, yaml::line_of(text, key));
    Err(Error::new(format!("a project's file cannot {attempt}"))
        .cause(format!("{place} sets {key}"))
        .hint(format!(
            "remove it there; if you want it, add `{key}: {line}` to {}",
            user::config_file_name()
        )))
}

/// The first key that goes too far, what it attempts, and its value for the user's own file.
fn overreach(layer: &Settings, project: &Path) -> Option<(&'static str, &'static str, String)> {
    if layer.allow_display == Some(true) {
        return Some(("allow_display", "allow a display GPU", "true".into()));
    }
    if layer.share.is_some_and(|share| share != Share::None) {
        let line = if layer.share == Some(Share::Own) { "own" } else { "any" };
        return Some(("share", "share a GPU that is held", line.into()));
    }
    if let Some(HostChoice::Ssh(target)) = &layer.host {
        return Some(("host", "send you to another machine", quoted(target)));
    }
    if layer.runtime == Some(RuntimeChoice::None) {
        return Some(("runtime", "turn the box off", "none".into()));
    }
    if layer.mirror.is_some() {
        return Some(("mirror", "choose a mirror", "URL".into()));
    }
    if let Some(ToolchainChoice::At(path)) = &layer.toolchain {
        return Some(("toolchain", "name a toolchain's path", quoted(path.display())));
    }
    if let Some(ImageChoice::Built(path)) = &layer.image
        && !is_inside(path, project)
    {
        return Some(("build", "build from outside the project", quoted(path.display())));
    }
    if let Some(device) = layer.devices.first() {
        return Some(("devices", "pass devices", format!("[{}]", quoted(device.display()))));
    }
    if let Some(variable) = layer.env.iter().find(|variable| variable.value.is_none()) {
        let line = format!("{{{}: null}}", quoted(variable.name.display()));
        return Some(("env", "forward your variables", line));
    }
    let stays_inside = |mount: &MountRequest| {
        [Some(&mount.source), mount.target.as_ref()]
            .into_iter()
            .flatten()
            .all(|end| is_inside(end, project))
    };
    let mount = layer.mounts.iter().find(|mount| !stays_inside(mount))?;
    let target = mount.target.as_ref().map(|target| format!(":{}", target.display()));
    let mode = if mount.read_only { ":ro" } else { "" };
    let text = format!("{}{}{mode}", mount.source.display(), target.unwrap_or_default());
    Some(("mounts", "mount outside the project", format!("[{}]", quoted(text))))
}

/// By real paths, since a repository can hold links. A missing path is refused later, by name.
fn is_inside(path: &Path, project: &Path) -> bool {
    path.canonicalize().unwrap_or_else(|_| path.to_owned()).starts_with(project)
}

/// JSON's quoting is valid YAML.
fn quoted(text: impl ToString) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}
