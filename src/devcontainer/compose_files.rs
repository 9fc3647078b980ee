//! Checks a project's own Compose files, and overrides what in them gives the service a GPU.

use std::fs;
use std::path::Path;

use serde_yaml::Value;

use super::mounts::{is_gpu_or_display, mounts_all_devices};
use crate::error::{Context, Result};

/// Each key that asks for GPUs, and the YAML that undoes it.
const RESETS: [(&[&str], &str); 3] = [
    (&["gpus"], "gpus: !reset []"),
    (&["runtime"], "runtime: !reset null"),
    (
        &["deploy", "resources", "reservations", "devices"],
        "deploy: {resources: {reservations: {devices: !reset []}}}",
    ),
];

#[derive(Default)]
pub struct ComposeFiles {
    resets: Vec<&'static str>,
    /// The service reaches others, or is reached, through a network of Compose.
    pub needs_own_network: bool,
    pub dropped: Vec<String>,
    pub refusals: Vec<String>,
    has_service: bool,
}

impl ComposeFiles {
    /// `names` start at `directory`.
    pub fn read(directory: &Path, names: &[&str], service: &str) -> Result<Self> {
        let mut files = Self::default();
        for name in names {
            let failure = format!("cannot read {}", directory.join(name).display());
            let text = fs::read_to_string(directory.join(name)).context(&failure)?;
            let mut file: Value =
                serde_yaml::from_str(text.trim_start_matches('\u{feff}')).context(&failure)?;
            file.apply_merge().context(failure)?;
            files.check(name, &file, service);
        }
        if !files.has_service {
            files.refusals.push(format!("no Compose file has the service {service}"));
        }
        Ok(files)
    }

    fn check(&mut self, name: &str, file: &Value, service: &str) {
        let own = &file["services"][service];
        let has = |key: &str| !own[key].is_null();
        let mut refuse = |problem: String| self.refusals.push(format!("{name}: {problem}"));
        if own["privileged"].as_bool() == Some(true) {
            refuse("privileged gives it every GPU".into());
        }
        for key in ["extends", "pid", "volumes_from"].into_iter().filter(|key| has(key)) {
            refuse(format!("cudabox cannot tell what {key} gives it"));
        }
        if !file["include"].is_null() {
            refuse("cudabox does not read `include`; name those files in dockerComposeFile".into());
        }
        for item in ["devices", "volumes"].iter().flat_map(|key| own[key].as_sequence()).flatten() {
            let text = serde_json::to_string(item).unwrap_or_default();
            if is_gpu_or_display(&text) || mounts_all_devices(&text) {
                refuse(format!("{text} gives it a GPU or a display"));
            }
        }
        for (volume, settings) in file["volumes"].as_mapping().into_iter().flatten() {
            if settings["name"].is_null() && settings["external"].is_null() {
                refuse(format!(
                    "the volume {} would start empty; give it `name:`, as `docker volume ls` shows it",
                    volume.as_str().unwrap_or_default()
                ));
            }
        }
        let is_set = |path: &[&str]| !path.iter().fold(own, |it, key| &it[key]).is_null();
        self.resets.extend(RESETS.iter().filter(|(path, _)| is_set(path)).map(|(_, yaml)| yaml));
        let replaced = ["entrypoint", "command", "user"].into_iter().filter(|key| has(key));
        self.dropped.extend(replaced.map(|key| format!("the service's {key}, in {name}")));
        let has_others =
            file["services"].as_mapping().is_some_and(|all| all.keys().any(|it| it != service));
        self.needs_own_network |=
            has_others || ["networks", "ports", "network_mode"].into_iter().any(has);
        self.has_service |= !own.is_null();
    }

    /// The text of a Compose file that follows the project's own, if one is needed.
    pub fn overrides(&self, service: &str) -> Option<String> {
        let resets = RESETS.iter().map(|(_, yaml)| yaml).filter(|it| self.resets.contains(it));
        let lines = String::from_iter(resets.map(|yaml| format!("    {yaml}\n")));
        let service = serde_json::Value::from(service);
        (!lines.is_empty()).then(|| format!("services:\n  {service}:\n{lines}"))
    }
}
