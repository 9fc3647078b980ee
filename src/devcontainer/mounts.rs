//! Reads the mounts of a `devcontainer.json`, and recognises those that give a GPU or a display.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// An item of `mounts`, or the `workspaceMount`. Its texts may have variables.
pub struct Mount<'a> {
    pub kind: Kind,
    pub source: &'a str,
    pub target: &'a str,
    pub is_read_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    NamedVolume,
    Tmpfs,
    /// A bind mount, or a volume that has no name.
    Other,
}

impl<'a> Mount<'a> {
    /// A mount is an object, or a text like the value of `docker run --mount`.
    pub fn parse(mount: &'a Value) -> Self {
        let field = |keys: &[&str]| match mount.as_str() {
            None => mount[keys[0]].as_str(),
            Some(text) => text.split(',').find_map(|field| {
                let (key, value) = field.split_once('=').unwrap_or((field, "true"));
                keys.contains(&key.trim()).then_some(value)
            }),
        };
        let source = field(&["source", "src"]).unwrap_or_default();
        Self {
            kind: match field(&["type"]).unwrap_or("volume") {
                "volume" if !source.is_empty() => Kind::NamedVolume,
                "tmpfs" => Kind::Tmpfs,
                _ => Kind::Other,
            },
            source,
            target: field(&["target", "dst", "destination"]).unwrap_or_default(),
            is_read_only: field(&["readonly", "ro"]).is_some_and(|it| ["true", "1"].contains(&it)),
        }
    }

    /// With Compose, the editor would make a read-only mount writable, put a tmpfs on the disk, and
    /// give a volume a new name. Such a mount must be in the Compose file instead.
    pub fn needs_compose_file(&self) -> bool {
        self.is_read_only || matches!(self.kind, Kind::NamedVolume | Kind::Tmpfs)
    }
}

/// The source and the rest of a value of `docker run --volume`, if the source is a volume's name.
/// A source that has only variables is taken for a path.
pub fn split_named_volume(text: &str) -> Option<(&str, &str)> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let variable = r"\$\{[^}]*\}";
        Regex::new(&format!(r"^((?:{variable})*[\w-](?:{variable}|[\w.-])*):(.*)$"))
            .expect("the pattern is valid")
    });
    PARTS.captures(text).map(|found| found.extract::<2>().1.into())
}

/// Whether a device or a mount, in any of its forms, gives a GPU or a display.
pub fn is_gpu_or_display(text: &str) -> bool {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| {
        let devices = r#"(^|[:,="])(/dev/(nvidia|dri\b|dxg)|nvidia\.com/)"#;
        Regex::new(&format!(r"{devices}|\.x11-unix|xauthority|wayland(-\d|_display)|/wslg\b"))
            .expect("the pattern is valid")
    });
    MARKS.is_match(&text.to_lowercase())
}

/// Whether a mount, in any of its forms, has `/dev` itself as a path.
pub fn mounts_all_devices(text: &str) -> bool {
    text.split([':', ',', '=', '"']).any(|part| part.trim_end_matches('/') == "/dev")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_named_like_a_device_is_not_taken_for_one() {
        for (text, expected) in [
            ("/dev/dri:/dev/dri", true),
            ("source=/dev/nvidia-uvm,target=/x", true),
            ("nvidia.com/gpu=all", true),
            ("${localEnv:XDG_RUNTIME_DIR}/${localEnv:WAYLAND_DISPLAY}:/w", true),
            ("${localEnv:HOME}/.Xauthority:/x", true),
            ("${localEnv:HOME}/dev/driving-data:/data", false),
            ("/home/me/dev/nvidia-samples:/src/wayland-protocols", false),
        ] {
            assert_eq!(is_gpu_or_display(text), expected, "{text}");
        }
    }
}
