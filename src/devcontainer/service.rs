//! Translates the `image`, `build` and `runArgs` of a `devcontainer.json` into a Compose service.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use super::files::DIRECTORY;
use super::mounts::{Kind, Mount, is_gpu_or_display, mounts_all_devices, split_named_volume};
use super::workspace::PROJECT_VARIABLE;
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
const LISTED: [(&str, &str); 12] = [
    ("--add-host", "extra_hosts"),
    ("--cap-add", "cap_add"),
    ("--device", "devices"),
    ("--dns", "dns"),
    ("--env", "environment"),
    ("--env-file", "env_file"),
    ("--publish", "ports"),
    ("--tmpfs", "tmpfs"),
    ("--volume", "volumes"),
    ("-e", "environment"),
    ("-p", "ports"),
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
    /// The named volumes. Compose would give one that is not declared a new name.
    pub volumes: Map<String, Value>,
    /// The name of the project's directory is now a part of the service.
    pub has_project_name: bool,
    /// `runArgs` asked for the host's network, on which Docker ignores the published ports.
    pub wants_host_network: bool,
    /// What a box does not have, and so was left out.
    pub dropped: Vec<String>,
    /// Why the devcontainer cannot be converted.
    pub refusals: Vec<String>,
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
        for port in items(&definition["appPort"]) {
            let port = port.as_str().map_or(format!("127.0.0.1:{port}:{port}"), Into::into);
            translation.add_option("-p", &port, places);
        }
        if translation.wants_host_network {
            translation.service.shift_remove("ports");
        }
        translation
    }

    pub fn add_mount(&mut self, mount: &Mount, places: &Places) {
        let rest = format!("{}{}", mount.target, if mount.is_read_only { ":ro" } else { "" });
        match mount.kind {
            Kind::NamedVolume => self.add_named_volume(mount.source, &rest, places),
            Kind::Tmpfs => self.add_option("--tmpfs", &rest, places),
            Kind::Other => self.add_option("-v", &format!("{}:{rest}", mount.source), places),
        }
    }

    /// `rest` is the target, and its options.
    fn add_named_volume(&mut self, name: &str, rest: &str, places: &Places) {
        let (name, rest) = (self.text(name, places), self.text(rest, places));
        // Compose reads no variable in a key, and takes a single letter for a drive.
        let key = format!("volume-{name}")
            .replace(|it: char| !it.is_ascii_alphanumeric() && !"-._".contains(it), "_");
        self.push("volumes", format!("{key}:{rest}").into());
        self.volumes.insert(key, json!({"name": name}));
    }

    fn push(&mut self, key: &str, item: Value) {
        if let Value::Array(list) = self.service.entry(key).or_insert(json!([])) {
            list.push(item);
        }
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
        // As a key's value, YAML would read a text like 2024-01-01 as a date.
        let argument = |(name, value): (&String, &Value)| {
            let value = value.as_str().map_or(value.to_string(), Into::into);
            format!("{name}={}", self.text(&value, places))
        };
        if let Some(arguments) = build["args"].as_object() {
            section["args"] = arguments.iter().map(argument).collect();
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
            (.., Some("volumes")) => match split_named_volume(value) {
                Some((name, rest)) => self.add_named_volume(name, rest, places),
                None => {
                    let volume = self.path(value, places);
                    self.push("volumes", volume.into());
                }
            },
            (.., Some("env_file")) => {
                // Docker takes the values as they are, and Compose would read quotes and variables.
                let file = json!({"path": self.path(value, places), "format": "raw"});
                self.push("env_file", file);
            }
            (.., Some(key)) => {
                let item = self.text(value, places);
                self.push(key, item.into());
            }
            (_, Some(key), _) => {
                let value = self.text(value, places);
                self.service.insert(key.into(), value.into());
            }
            ("--network" | "--net", ..) if value == "host" => self.wants_host_network = true,
            _ if REPLACED.contains(&option) => self.dropped.push(shown),
            _ if FLAGS.contains(&option) => {}
            _ => {
                self.refusals.push(format!("runArgs has {shown}, which cudabox cannot carry over"))
            }
        }
    }

    /// Like [`Self::text`], for a text that starts with a path. Docker starts a relative one at the
    /// project, and Compose at its own file.
    fn path(&mut self, text: &str, places: &Places) -> String {
        match text.strip_prefix(PROJECT_VARIABLE) {
            Some(rest) => format!("{PROJECT}{}", self.text(rest, places)),
            None if text.starts_with(['/', '$', '~']) => self.text(text, places),
            None => format!("{PROJECT}/{}", self.text(text, places)),
        }
    }

    /// Rewrites `devcontainer.json`'s variables for Compose, and makes every other `$` plain text.
    fn text(&mut self, text: &str, places: &Places) -> String {
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}|\$").expect("the pattern is valid"));
        let rewrite = |found: &Captures| {
            let Some(variable) = found.get(1) else { return "$$".into() };
            match Vec::from_iter(variable.as_str().splitn(3, ':'))[..] {
                ["localEnv" | "env", name] => format!("${{{name}:-}}"),
                ["localEnv" | "env", name, default] => format!("${{{name}:-{default}}}"),
                ["localWorkspaceFolderBasename"] => {
                    self.has_project_name = true;
                    places.project_name.replace('$', "$$")
                }
                ["containerWorkspaceFolder"] if !places.workspace.contains(&found[0]) => {
                    self.text(places.workspace, places)
                }
                _ => {
                    let variable = &found[0];
                    self.refusals
                        .push(format!("Compose has no variable like {variable}; write its value"));
                    String::new()
                }
            }
        };
        VARIABLE.replace_all(text, rewrite).into()
    }
}

/// A list's items, or a single value.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), |it| it).iter().filter(|it| !it.is_null())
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
