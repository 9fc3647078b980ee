//! Translates the `image`, `build` and `runArgs` of a `devcontainer.json` into a Compose service.

use std::path::{Component, Path, PathBuf};

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use super::files::DIRECTORY;
use crate::config::Variable;

/// The options of `docker run` that have no value.
const FLAGS: [&str; 9] =
    ["--privileged", "--rm", "--init", "-i", "-t", "-it", "-d", "--tty", "--interactive"];
/// Options that become a Compose key with one value.
const SINGLE: [(&str, &str); 9] = [
    ("--cpus", "cpus"),
    ("--hostname", "hostname"),
    ("--ipc", "ipc"),
    ("--memory", "mem_limit"),
    ("--name", "container_name"),
    ("--platform", "platform"),
    ("--workdir", "working_dir"),
    ("-m", "mem_limit"),
    ("-w", "working_dir"),
];
/// Options that become an item of a Compose list.
const LISTED: [(&str, &str); 9] = [
    ("--add-host", "extra_hosts"),
    ("--cap-add", "cap_add"),
    ("--device", "devices"),
    ("--dns", "dns"),
    ("--env", "environment"),
    ("--env-file", "env_file"),
    ("--volume", "volumes"),
    ("-e", "environment"),
    ("-v", "volumes"),
];
/// cudabox sets these itself, or they have no meaning for a devcontainer.
const REPLACED: [&str; 8] = [
    "--gpus",
    "--group-add",
    "--runtime",
    "--security-opt",
    "--shm-size",
    "--ulimit",
    "--user",
    "-u",
];

/// The way from the Compose file to the project.
const PROJECT: &str = "..";
const PROJECT_VARIABLE: &str = "${localWorkspaceFolder}";

/// What the paths and variables of a `devcontainer.json` refer to.
pub struct Places<'a> {
    /// Its own directory, relative to the project.
    pub directory: &'a Path,
    pub project_name: &'a str,
    pub workspace: &'a str,
}

#[derive(Default)]
pub struct Translation {
    pub service: Map<String, Value>,
    /// What a box does not have, and so was left out.
    pub dropped: Vec<String>,
    /// Why the devcontainer cannot be converted.
    pub refusals: Vec<String>,
}

/// Whether a device or a mount gives a GPU or a display.
pub fn is_gpu_or_display(text: &str) -> bool {
    let marks = ["/dev/nvidia", "nvidia.com/", "/dev/dri", "/dev/dxg", ".x11-unix", "xauthority"];
    marks.iter().chain(&["wayland", "wslg"]).any(|mark| text.to_lowercase().contains(mark))
}

/// Whether a mount, in any of its forms, has `/dev` itself as a path.
pub fn mounts_all_devices(text: &str) -> bool {
    text.split([':', ',', '=', '"']).any(|part| part.trim_end_matches('/') == "/dev")
}

/// With Compose, the editor would make a read-only item of `mounts` writable. So such an item
/// becomes a volume of the service.
pub fn read_only_volume(mount: &Value) -> Option<String> {
    let fields = Vec::from_iter(
        mount.as_str()?.split(',').map(|it| it.split_once('=').unwrap_or((it, "true"))),
    );
    let field = |keys: &[&str]| Some(fields.iter().find(|(key, _)| keys.contains(&key.trim()))?.1);
    field(&["readonly", "ro"]).filter(|it| ["true", "1"].contains(it))?;
    Some(format!("{}:{}:ro", field(&["source", "src"])?, field(&["target", "dst", "destination"])?))
}

pub fn is_set_by_cudabox(name: &str) -> bool {
    Variable::DISPLAY.iter().chain(&Variable::GPUS).any(|it| *it == name)
}

impl Translation {
    pub fn of(definition: &Value, places: &Places) -> Self {
        let mut translation = Self::default();
        translation.add_image(definition, places);
        let words = definition["runArgs"].as_array().into_iter().flatten();
        let mut words = words.map(|word| word.as_str().map_or(word.to_string(), Into::into));
        while let Some(word) = words.next() {
            let (option, value) = match word.split_once(['=', ' ']) {
                Some((option, value)) => (option, value.to_owned()),
                None if FLAGS.contains(&word.as_str()) => (&*word, String::new()),
                None => (&*word, words.next().unwrap_or_default()),
            };
            translation.add_option(option, &value, places);
        }
        let mounts = definition["mounts"].as_array().into_iter().flatten();
        for volume in mounts.filter_map(read_only_volume) {
            translation.add_option("-v", &volume, places);
        }
        translation
    }

    fn add_image(&mut self, definition: &Value, places: &Places) {
        let build = &definition["build"];
        let either = |new: &str, old: &str| build[new].as_str().or(definition[old].as_str());
        let Some(dockerfile) = either("dockerfile", "dockerFile") else {
            match definition["image"].as_str() {
                Some(image) => {
                    let image = self.text(image, places);
                    self.service.insert("image".into(), image.into());
                }
                None => self.refusals.push("it has no image, build or dockerComposeFile".into()),
            }
            return;
        };
        let in_project = |path: &str| match path.strip_prefix(PROJECT_VARIABLE) {
            Some(rest) => without_dots(rest.trim_start_matches('/').as_ref()),
            None => without_dots(&places.directory.join(path)).filter(|_| !path.contains('$')),
        };
        let default_context = dockerfile.rsplit_once('/').map_or(".", |(directory, _)| directory);
        let context = in_project(either("context", "context").unwrap_or(default_context));
        let (Some(context), Some(dockerfile)) = (context, in_project(dockerfile)) else {
            return self.refusals.push("its build has a path outside the project".into());
        };
        let mut section = json!({
            "context": relative_path(DIRECTORY.as_ref(), &context),
            "dockerfile": relative_path(&context, &dockerfile),
        });
        for (name, value) in build["args"].as_object().into_iter().flatten() {
            let value = value.as_str().map_or(value.to_string(), Into::into);
            section["args"][name] = self.text(&value, places).into();
        }
        if let Some(target) = build["target"].as_str() {
            section["target"] = self.text(target, places).into();
        }
        match &build["cacheFrom"] {
            Value::Null => {}
            Value::Array(images) => section["cache_from"] = json!(images),
            image => section["cache_from"] = json!([image]),
        }
        if !build["options"].is_null() {
            self.refusals.push("build.options has no place in a Compose file".into());
        }
        self.service.insert("build".into(), section);
    }

    fn add_option(&mut self, option: &str, value: &str, places: &Places) {
        let shown = format!("{option} {value}").trim_end().to_owned();
        let key_in = |table: &[(&str, &'static str)]| {
            table.iter().find(|(name, _)| *name == option).map(|&(_, key)| key)
        };
        match (option, key_in(&SINGLE), key_in(&LISTED)) {
            ("--privileged", ..) => self.refusals.push(format!("{shown} gives it every GPU")),
            (.., Some("volumes")) if mounts_all_devices(value) => {
                self.refusals.push(format!("{shown} gives it every GPU"));
            }
            (.., Some("volumes" | "devices")) if is_gpu_or_display(value) => {
                self.dropped.push(shown)
            }
            (.., Some("environment")) if value.split('=').next().is_some_and(is_set_by_cudabox) => {
                self.dropped.push(shown);
            }
            (.., Some(key)) => {
                let item = match (key, value.strip_prefix(PROJECT_VARIABLE)) {
                    ("volumes" | "env_file", Some(rest)) => {
                        format!("{PROJECT}{}", self.text(rest, places))
                    }
                    // Docker looks for this file in the project's directory.
                    ("env_file", _) if !value.starts_with(['/', '$']) => {
                        format!("{PROJECT}/{}", self.text(value, places))
                    }
                    _ => self.text(value, places),
                };
                let list = self.service.entry(key).or_insert(json!([])).as_array_mut();
                list.into_iter().for_each(|list| list.push(item.clone().into()));
            }
            (_, Some(key), _) => {
                let value = self.text(value, places);
                self.service.insert(key.into(), value.into());
            }
            ("--network" | "--net", ..) if value == "host" => {}
            ("--publish" | "-p", ..) if is_same_port(value) => {}
            _ if REPLACED.contains(&option) => self.dropped.push(shown),
            _ if FLAGS.contains(&option) => {}
            _ => {
                self.refusals.push(format!("runArgs has {shown}, which cudabox cannot carry over"))
            }
        }
    }

    /// Rewrites `devcontainer.json`'s variables for Compose, and makes every other `$` plain text.
    fn text(&mut self, text: &str, places: &Places) -> String {
        let Ok(pattern) = Regex::new(r"\$\{([^}]*)\}|\$") else { return text.into() };
        let rewrite = |found: &Captures| {
            let Some(variable) = found.get(1) else { return "$$".into() };
            match Vec::from_iter(variable.as_str().splitn(3, ':'))[..] {
                ["localEnv" | "env", name] => format!("${{{name}:-}}"),
                ["localEnv" | "env", name, default] => format!("${{{name}:-{default}}}"),
                ["localWorkspaceFolderBasename"] => places.project_name.replace('$', "$$"),
                ["containerWorkspaceFolder"] => places.workspace.replace('$', "$$"),
                _ => {
                    self.refusals.push(format!("Compose has no variable like {}", &found[0]));
                    String::new()
                }
            }
        };
        pattern.replace_all(text, rewrite).into()
    }

    /// Compose wants named volumes declared, and would otherwise give them new names.
    pub fn named_volumes(&self) -> Map<String, Value> {
        let volumes = self.service.get("volumes").and_then(Value::as_array).into_iter().flatten();
        let names = volumes.filter_map(|it| Some(it.as_str()?.split_once(':')?.0));
        let names = names.filter(|name| !name.starts_with(['/', '.', '~', '$']));
        names.map(|name| (name.into(), json!({"name": name}))).collect()
    }
}

/// On the host's network, a port is reachable under its own number.
pub fn is_same_port(mapping: &str) -> bool {
    let mut ports = mapping.split('/').next().unwrap_or_default().rsplit(':');
    let inside = ports.next();
    ports.next().is_none_or(|outside| Some(outside) == inside)
}

/// Removes each `.` and `..` of a relative path. `None` if the path leads outside its start.
fn without_dots(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut done, part| match part {
        Component::Normal(name) => Some(done.join(name)),
        Component::CurDir => Some(done),
        Component::ParentDir => done.pop().then_some(done),
        _ => None,
    })
}

/// The way from a directory to a file. Both are relative to the project, and have no `..`.
pub fn relative_path(from: &Path, to: &Path) -> String {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let way = PathBuf::from_iter(up.chain(to.iter().skip(shared))).display().to_string();
    if way.is_empty() { ".".into() } else { way }
}
