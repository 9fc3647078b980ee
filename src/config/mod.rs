//! Reads the system's, the user's and the project's configuration, and merges them in that order.

mod build;
mod deserialize;
mod gpu;
mod image;
mod project;
mod schema;
mod settings;
mod values;
mod variable;
mod yaml;

use std::iter::repeat;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use self::build::Build;
pub use self::gpu::{Count, GpuId, Policy, Request};
pub use self::image::{ImageChoice, Reference};
pub use self::settings::Settings;
pub use self::values::*;
pub use self::variable::Variable;
use crate::error::Result;
use crate::probe::user;
use crate::ui::Ui;

const SYSTEM_FILE: &str = "/etc/cudabox/config.yaml";
const PROJECT_FILE: &str = "cudabox.yaml";

/// What the configuration files say for one working directory.
#[derive(Clone)]
pub struct Files {
    pub cwd: PathBuf,
    pub settings: Settings,
}

impl Files {
    /// Reads the files that apply in the current directory.
    pub fn read(ui: Ui) -> Result<Self> {
        let cwd = user::working_directory()?;
        Ok(Self { settings: load(&cwd, ui)?, cwd })
    }
}

/// The merged settings of all three files, for a launch from `cwd`.
fn load(cwd: &Path, ui: Ui) -> Result<Settings> {
    let settings = without_project(ui)?;
    let Some(path) = project_file(cwd, ui) else {
        return Ok(settings);
    };
    let (text, mut layer) = read(&path, ui)?;
    project::check(&path, &text, &layer)?;
    layer.env.iter_mut().for_each(|variable| variable.is_from_project = true);
    Ok(settings.then(Settings { project: path.parent().map(Into::into), ..layer }))
}

/// The merged settings of the system's file and the user's file.
pub fn without_project(ui: Ui) -> Result<Settings> {
    let mut settings = Settings::default();
    for path in [Some(SYSTEM_FILE.into()), user::config_file()].iter().flatten() {
        // If we cannot tell whether the system's file exists, try to read it, which fails. Ignoring
        // that file would bypass the administrator's policy.
        let is_inaccessible = path == Path::new(SYSTEM_FILE) && path.try_exists().is_err();
        if is_inaccessible || is_present(path, ui) {
            settings = settings.then(read(path, ui)?.1);
        }
    }
    Ok(settings)
}

/// One file's text and its settings.
fn read(path: &Path, ui: Ui) -> Result<(String, Settings)> {
    ui.detail(format!("reading {}", path.display()));
    let text = yaml::read(path)?;
    let file: schema::File = yaml::parse(path, &text)?;
    let settings = file.into_settings().map_err(|(key, problem)| {
        yaml::invalid(path, yaml::line_of(&text, key)).cause(format!("{key}: {problem}"))
    })?;
    if settings.policy.is_some() && path != Path::new(SYSTEM_FILE) {
        let error = yaml::invalid(path, yaml::line_of(&text, "policy"));
        return Err(error.cause(format!("policy: only {SYSTEM_FILE} can set it")));
    }
    let origin = |key| format!("{} asks for it", yaml::location(path, yaml::line_of(&text, key)));
    if let Some(error) = settings.env.iter().find_map(|variable| variable.check().err()) {
        return Err(error.cause(origin("env")));
    }
    let mut settings = settings.anchored(path.parent().unwrap_or(path));

    let mounts =
        settings.mounts.iter().map(|mount| mount.source.clone()).zip(repeat(origin("mounts")));
    let devices = settings.devices.iter().cloned().zip(repeat(origin("devices")));
    settings.origins = mounts.chain(devices).collect();
    Ok((text, settings))
}

pub fn has_project_file(directory: &Path) -> bool {
    project_file(directory, Ui::Silent).is_some()
}

/// The nearest project file, in `cwd` or above it. `None` if another user owns it.
fn project_file(cwd: &Path, ui: Ui) -> Option<PathBuf> {
    let path = cwd.ancestors().map(|dir| dir.join(PROJECT_FILE)).find(|it| is_present(it, ui))?;
    let owners = [path.symlink_metadata(), path.metadata()].into_iter().flatten();
    match owners.map(|file| file.uid()).find(|&owner| owner != user::uid()) {
        Some(owner) => {
            let owner = user::name_of(owner);
            ui.notice(format!("ignoring {}: it belongs to {owner}, not to you", path.display()));
            None
        }
        None => Some(path),
    }
}

/// Whether the file exists. Warns if it is missing but the same name with `.yml` exists.
fn is_present(path: &Path, ui: Ui) -> bool {
    let present = path.symlink_metadata().is_ok();
    let misnamed = path.with_extension("yml");
    if !present && misnamed.is_file() {
        ui.notice(format!("ignoring {}: its name must end in .yaml", misnamed.display()));
    }
    present
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_of_a_file_are_accepted_or_refused_with_a_hint_and_the_path() {
        let sample =
            b"gpu: [0, GPU-ab]\nwait: &a 10m\nenv: {A: *a, B: }\nmounts:\n  - a:/b:ro\nimage: a\n";
        crate::fuzz::file(&[sample], |path| {
            if let Err(error) = read(path, Ui::Silent) {
                assert!(!error.hints.is_empty());
                assert!(error.summary().contains(path.to_str().unwrap()));
            }
        });
    }
}
