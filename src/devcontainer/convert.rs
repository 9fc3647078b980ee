//! Converts a project's own `devcontainer.json` into one that gets its GPU from cudabox.

use std::path::Path;

use serde_json::{Value, json};

use super::compose_files::ComposeFiles;
use super::files::{self, DIRECTORY, GENERATED, SERVICE};
use super::mounts::{self, Kind, Mount};
use super::service::{self, Places, Translation, items, relative_path};
use super::workspace::{PROJECT_VARIABLE, Workspace};
use crate::editors::jsonc::{self, Edits};
use crate::editors::vscode;
use crate::error::{Context, Error, Result};
use crate::sys::fs::file_name;

/// Compose takes these over, or they would undo what cudabox sets.
const REMOVED: [&str; 11] = [
    "appPort",
    "build",
    "containerUser",
    "context",
    "dockerFile",
    "hostRequirements/gpu",
    "image",
    "overrideCommand",
    "runArgs",
    "securityOpt",
    "workspaceMount",
];
const LIFECYCLE: [&str; 5] = [
    "onCreateCommand",
    "updateContentCommand",
    "postCreateCommand",
    "postStartCommand",
    "postAttachCommand",
];
const HOST_NETWORK: &str =
    "its own network: it has the host's, so a server in it should listen on 127.0.0.1";

pub struct Conversion {
    pub definition: String,
    /// The name and the text of a new file in `.devcontainer`.
    pub compose: Option<(String, String)>,
    /// The settings that a box does without.
    pub dropped: Vec<String>,
}

struct Converter<'a> {
    old: &'a Value,
    remote_user: Option<String>,
    /// It publishes ports, or reaches other services.
    needs_own_network: bool,
    edits: Edits,
    dropped: Vec<String>,
    refusals: Vec<String>,
}

/// `file` is the path of `devcontainer.json` in `project`, and `text` is its content.
pub fn convert(project: &Path, file: &Path, text: &str) -> Result<Conversion> {
    let failure =
        || Error::new(format!("cannot convert {}, so nothing was written", file.display()));
    let invalid = |why: String| {
        failure().cause(why).hint("open it in VS Code, which marks the error, and correct it")
    };
    let old = &jsonc::parse(text).map_err(invalid)?;
    let directory = file.parent().unwrap_or(file);
    let dockerfile = old["build"]["dockerfile"].as_str().or(old["dockerFile"].as_str());
    let dockerfile =
        dockerfile.map(|it| project.join(directory).join(it)).filter(|it| it.is_file());
    let dockerfile = dockerfile.and_then(|it| std::fs::read_to_string(it).ok()).unwrap_or_default();
    let has_user = !old["remoteUser"].is_null()
        || [old["image"].to_string(), dockerfile].iter().any(|it| files::names_its_user(it));
    let mut converter = Converter {
        old,
        remote_user: has_user.then(files::remote_user),
        needs_own_network: false,
        edits: Edits::default(),
        dropped: Vec::new(),
        refusals: Vec::new(),
    };
    let compose = converter.move_to_compose(project, directory)?;
    converter.check_privileges();
    converter.set_user_and_variables();
    converter.set_up_editor();
    let Converter { mut edits, dropped, refusals, .. } = converter;
    if !refusals.is_empty() {
        return Err(failure().causes(refusals).hint("change or remove those, and try again"));
    }
    REMOVED.into_iter().for_each(|path| edits.remove(path));
    Ok(Conversion { definition: edits.apply(text).map_err(invalid)?, compose, dropped })
}

impl Converter<'_> {
    fn move_to_compose(
        &mut self,
        project: &Path,
        directory: &Path,
    ) -> Result<Option<(String, String)>> {
        let own_files =
            Vec::from_iter(items(&self.old["dockerComposeFile"]).filter_map(Value::as_str));
        let service = self.old["service"].as_str().filter(|_| !own_files.is_empty());
        let mut options = Vec::new();
        let compose = match service {
            Some(service) => {
                let found = ComposeFiles::read(&project.join(directory), &own_files, service)?;
                options.push(format!("--service={service}"));
                self.needs_own_network = found.needs_own_network;
                self.dropped.extend((!found.needs_own_network).then(|| HOST_NETWORK.into()));
                let overrides = found.overrides(service);
                self.dropped.extend(found.dropped);
                self.refusals.extend(found.refusals);
                self.keep_mounts_of_own_service();
                overrides
            }
            None => Some(self.translate_service(project, directory)?),
        };
        options.extend(self.needs_own_network.then(|| "--own-network".into()));
        let name = match directory.strip_prefix(DIRECTORY).ok().and_then(Path::file_name) {
            Some(variant) => format!("compose.cudabox.{}.yaml", variant.display()),
            None => "compose.cudabox.yaml".into(),
        };
        let added = compose.iter().map(|_| name.as_str()).chain([GENERATED]);
        let added = added.map(|name| relative_path(directory, &Path::new(DIRECTORY).join(name)));
        let all = own_files.into_iter().map(Into::into).chain(added);
        self.edits.replace("dockerComposeFile", Vec::from_iter(all).into());

        let image_user = self.old["remoteUser"].as_str().or(self.old["containerUser"].as_str());
        let image_user = image_user.filter(|name| *name != "root" && !name.contains('$'));
        options.extend(image_user.map(|name| format!("--image-user={name}")));
        let prepare =
            Value::from([files::prepare_command(self.remote_user.as_deref()), options].concat());
        self.add_command("initializeCommand", prepare);
        self.add_command("postStartCommand", files::check_command());
        Ok(compose.map(|text| (name, format!("{}{text}", files::compose_heading()))))
    }

    fn add_command(&mut self, key: &str, command: Value) {
        match &self.old[key] {
            Value::Null => self.edits.replace(key, command),
            Value::Object(_) => self.edits.replace(&format!("{key}/cudabox"), command),
            own => self.edits.replace(key, json!({"project": own, "cudabox": command})),
        }
    }

    fn translate_service(&mut self, project: &Path, directory: &Path) -> Result<String> {
        let (project_name, mut workspace) = (&file_name(project), Workspace::of(self.old, project));
        let places = &Places { directory, project_name, workspace: &workspace.folder.clone() };
        let mut translation = Translation::of(self.old, places);
        let mut mounts = self.allowed_mounts();
        // With Compose, the editor no longer mounts the project. cudabox mounts it at its own path.
        let of_project = Value::from(workspace.mount.as_str());
        let Mount { source, target, .. } = Mount::parse(&of_project);
        let is_needed = !target.is_empty() && [source, target] != [PROJECT_VARIABLE; 2];
        mounts.extend(is_needed.then(|| of_project.clone()));
        for mount in mounts.extract_if(.., |it| Mount::parse(it).needs_compose_file()) {
            translation.add_mount(&Mount::parse(&mount), places);
        }
        // The Compose file's paths must fit the workspace in a clone that has another name too.
        if translation.has_project_name {
            workspace = workspace.with_name(project_name);
            mounts
                .iter_mut()
                .filter(|it| **it == of_project)
                .for_each(|it| *it = workspace.mount.as_str().into());
        }
        self.set_mounts(mounts);
        if self.old["workspaceFolder"] != workspace.folder {
            self.edits.replace("workspaceFolder", workspace.folder.into());
        }
        self.edits.replace("service", SERVICE.into());

        self.needs_own_network = translation.service.contains_key("ports");
        let loses_network = !self.needs_own_network && !translation.wants_host_network;
        let mut file = json!({"services": {SERVICE: translation.service}});
        if !translation.volumes.is_empty() {
            file["volumes"] = translation.volumes.into();
        }
        self.dropped.extend(translation.dropped);
        self.dropped.extend(loses_network.then(|| HOST_NETWORK.into()));
        self.refusals.extend(translation.refusals);
        serde_yaml::to_string(&file).context("cannot write YAML")
    }

    /// Refuses a named volume: Compose names it after its project, which cudabox renames.
    fn keep_mounts_of_own_service(&mut self) {
        let mounts = self.allowed_mounts();
        let volumes = mounts.iter().filter(|it| it["external"] != true).map(Mount::parse);
        self.refusals.extend(volumes.filter(|it| it.kind == Kind::NamedVolume).map(|volume| {
            format!(
                "the volume {} would start empty; move it to your Compose file, and give it `name:`",
                volume.source
            )
        }));
        self.set_mounts(mounts);
    }

    /// The items of `mounts` that give no GPU and no display.
    fn allowed_mounts(&mut self) -> Vec<Value> {
        let mut allowed = Vec::new();
        for mount in items(&self.old["mounts"]) {
            match mount.to_string() {
                text if mounts::is_gpu_or_display(&text) => {
                    self.dropped.push(format!("the mount {text}"))
                }
                text if mounts::mounts_all_devices(&text) => {
                    self.refusals.push(format!("the mount {text} gives it every GPU"));
                }
                _ => allowed.push(mount.clone()),
            }
        }
        allowed
    }

    /// Adds to the old list where that is enough, so that its comments stay in their places.
    fn set_mounts(&mut self, mounts: Vec<Value>) {
        let old = Vec::from_iter(items(&self.old["mounts"]).cloned());
        match mounts.strip_prefix(&*old) {
            Some([]) => {}
            Some(added) => self.edits.add("mounts", added.into()),
            None => self.edits.replace("mounts", mounts.into()),
        }
    }

    fn check_privileges(&mut self) {
        let features = self.old["features"].as_object().into_iter().flat_map(|it| it.keys());
        let mut privileged =
            Vec::from_iter(features.filter(|it| it.contains("docker-in-docker")).cloned());
        privileged.extend((self.old["privileged"] == true).then(|| "privileged".into()));
        self.refusals.extend(privileged.iter().map(|it| format!("{it} gives it every GPU")));
        for key in LIFECYCLE {
            let command = self.old[key].to_string();
            let mut words = command.split(|it: char| !it.is_alphanumeric() && it != '-');
            if let Some(word) =
                words.find(|it| ["sudo", "apt", "apt-get", "dnf", "yum"].contains(it))
            {
                self.refusals.push(format!(
                    "{key} uses {word}, and the container has no root; move that step to a Dockerfile"
                ));
            }
        }
        let options = items(&self.old["securityOpt"]);
        self.dropped.extend(options.map(|option| format!("securityOpt {option}")));
    }

    fn set_user_and_variables(&mut self) {
        for key in ["remoteUser", "containerUser"] {
            self.dropped
                .extend(self.old[key].as_str().map(|user| format!("{key} {user}: it runs as you")));
        }
        if let Some(user) = &self.remote_user {
            self.edits.replace("remoteUser", user.as_str().into());
        }
        self.edits.replace("updateRemoteUserUID", false.into());
        for section in ["containerEnv", "remoteEnv"] {
            let names = self.old[section].as_object().into_iter().flat_map(|it| it.keys());
            for name in names.filter(|name| service::is_set_by_cudabox(name)) {
                self.edits.remove(&format!("{section}/{name}"));
                self.dropped.push(format!("{name} in {section}"));
            }
        }
        for (name, value) in files::remote_variables(&self.old["remoteEnv"]) {
            self.edits.replace(&format!("remoteEnv/{name}"), value);
        }
    }

    fn set_up_editor(&mut self) {
        let old = &self.old["customizations"]["vscode"];
        let mut extensions = items(&old["extensions"]).filter_map(Value::as_str);
        if !extensions.any(|it| it.eq_ignore_ascii_case(vscode::EXTENSION)) {
            self.edits.add("customizations/vscode/extensions", json!([vscode::EXTENSION]));
        }
        if old["settings"]["launch"].is_null() {
            self.edits.replace("customizations/vscode/settings/launch", files::launch_settings());
        }
    }
}
