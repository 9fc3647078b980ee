//! Refuses unsafe settings in a project's file, which may come from an untrusted repository.

use std::path::Path;

use super::yaml;
use crate::config::{HostChoice, ImageChoice, RuntimeChoice, Settings, TmpChoice, ToolchainChoice};
use crate::error::{Error, Result};
use crate::lease::Share;
use crate::probe::mounts::MountRequest;
use crate::probe::user;
use crate::text::escape_json_controls;

/// `layer` holds the settings that were parsed from `text`, the content of the file at `path`.
pub fn check(path: &Path, text: &str, layer: &Settings) -> Result<()> {
    let Some((key, action, value)) = first_unsafe_setting(layer, path.parent().unwrap_or(path))
    else {
        return Ok(());
    };
    let location = yaml::location(path, yaml::line_of(text, key));
    Err(Error::new(format!("a project's file cannot {action}"))
        .cause(format!("{location} sets {key}"))
        .hint(format!(
            "remove it there; if you want it, add `{key}: {value}` to {}",
            user::config_file_name()
        )))
}

/// The setting's key, the action that it would take, and its value as YAML.
fn first_unsafe_setting(
    layer: &Settings,
    project: &Path,
) -> Option<(&'static str, &'static str, String)> {
    if layer.allow_display == Some(true) {
        return Some(("allow_display", "allow a display GPU", "true".into()));
    }
    if layer.share.is_some_and(|share| share != Share::None) {
        let value = if layer.share == Some(Share::Own) { "own" } else { "any" };
        return Some(("share", "share a GPU that is held", value.into()));
    }
    if let Some(HostChoice::Ssh(target)) = &layer.host {
        return Some(("host", "run your command on another machine", quoted(target)));
    }
    if layer.runtime == Some(RuntimeChoice::None) {
        return Some(("runtime", "run your command without a box", "none".into()));
    }
    if layer.has_image() && layer.tmp == Some(TmpChoice::Host) {
        return Some(("tmp", "show the host's /tmp to its image", "host".into()));
    }
    if layer.mirror.is_some() {
        return Some(("mirror", "choose a mirror", "URL".into()));
    }
    if let Some(ToolchainChoice::At(path)) = &layer.toolchain {
        return Some(("toolchain", "name a toolchain's path", quoted(path.display())));
    }
    if let Some(ImageChoice::Built(build)) = &layer.image {
        let (context, dockerfile) = (&build.context, &build.dockerfile_path());
        let paths = format!(
            "context: {}, dockerfile: {}",
            quoted(context.display()),
            quoted(dockerfile.display())
        );
        if !is_inside(context, project) || !is_inside(dockerfile, project) {
            return Some(("build", "build from outside the project", format!("{{{paths}}}")));
        }
        if let Some(argument) = build.arguments.iter().find(|it| it.value.is_none()) {
            let value = format!("{{{paths}, args: [{}]}}", quoted(argument.name.display()));
            return Some(("build", "forward your environment variables", value));
        }
    }
    if let Some(device) = layer.devices.first() {
        return Some(("devices", "pass devices", format!("[{}]", quoted(device.display()))));
    }
    if let Some(variable) = layer.env.iter().find(|variable| variable.value.is_none()) {
        let value = format!("{{{}: null}}", quoted(variable.name.display()));
        return Some(("env", "forward your environment variables", value));
    }
    let stays_inside = |mount: &MountRequest| {
        [Some(&mount.source), mount.target.as_ref()]
            .into_iter()
            .flatten()
            .all(|path| is_inside(path, project))
    };
    let mount = layer.mounts.iter().find(|mount| !stays_inside(mount))?;
    let target = mount.target.as_ref().map(|target| format!(":{}", target.display()));
    let mode = if mount.read_only { ":ro" } else { "" };
    let text = format!("{}{}{mode}", mount.source.display(), target.unwrap_or_default());
    Some(("mounts", "mount outside the project", format!("[{}]", quoted(text))))
}

/// Follows symbolic links, because a repository can contain a link to a path outside it. A path
/// that does not exist may pass this check, but is refused later.
fn is_inside(path: &Path, project: &Path) -> bool {
    path.canonicalize().unwrap_or_else(|_| path.to_owned()).starts_with(project)
}

/// Quotes text for YAML, which accepts JSON's strings.
fn quoted(text: impl ToString) -> String {
    escape_json_controls(&serde_json::Value::from(text.to_string()).to_string())
}
