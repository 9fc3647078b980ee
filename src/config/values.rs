//! Parses the values of settings. A value is written the same way in a file and in a flag.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum RuntimeChoice {
    /// The first of bwrap, docker, podman and landlock that works
    #[default]
    Auto,
    /// bubblewrap: no daemon and no root
    Bwrap,
    /// The Docker daemon of this machine
    Docker,
    /// Podman, rootless unless you are root
    Podman,
    /// No namespaces: other GPUs cannot be opened, but /tmp is the host's
    Landlock,
    /// No box: devices and /tmp are not hidden
    None,
}

impl RuntimeChoice {
    /// Whether a box has mounts, and can have a network, of its own.
    pub fn has_namespaces(self) -> bool {
        !matches!(self, Self::Landlock | Self::None)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Network {
    /// The host's network
    #[default]
    Host,
    /// No network, except a private loopback interface
    None,
}

/// Which `/tmp` a box gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum TmpChoice {
    /// Private, unless the launch names a path under /tmp
    #[default]
    Auto,
    /// The box's own; what the program leaves there is kept
    Private,
    /// The host's
    Host,
}

/// Implements `FromStr` and `Display` for a `ValueEnum`, with the names that its flag uses.
macro_rules! impl_text_conversions {
    ($($choice:ty),*) => {$(
        impl FromStr for $choice {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                <Self as ValueEnum>::from_str(text, true).map_err(|_| {
                    format!("expected one of {}", crate::text::listed(Self::value_variants()))
                })
            }
        }

        impl fmt::Display for $choice {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )*};
}
impl_text_conversions!(RuntimeChoice, Network, TmpChoice);

/// The machine that runs the command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostChoice {
    Here,
    /// A destination for `ssh`. It is checked so that `ssh` cannot read it as an option.
    Ssh(String),
}

impl FromStr for HostChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:/[]%+".contains(c);
        match text {
            "none" => Ok(Self::Here),
            _ if text.is_empty()
                || text.starts_with('-')
                || text.contains("@-")
                || !text.chars().all(is_plain) =>
            {
                Err("expected a host's name, USER@HOST or ssh://USER@HOST:PORT, with no - in front")
            }
            _ => Ok(Self::Ssh(text.to_owned())),
        }
    }
}

/// How long to wait for a GPU that is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    #[default]
    No,
    For(Duration),
    Forever,
}

impl FromStr for Wait {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "forever" | "true" => Ok(Self::Forever),
            "false" | "0" => Ok(Self::No),
            text => (text.parse().map(Duration::from_secs).ok())
                .or_else(|| humantime::parse_duration(text).ok())
                .map(Self::For)
                .ok_or("expected a duration such as 90s, 10m or 2h, or forever"),
        }
    }
}

/// A time limit that may be `forever`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeLimit(pub Duration);

impl FromStr for TimeLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse()? {
            Wait::Forever if !text.eq_ignore_ascii_case("true") => Ok(Self(Duration::MAX)),
            Wait::For(limit) if !limit.is_zero() => Ok(Self(limit)),
            _ => Err("expected a duration above zero, such as 10m or 2h, or forever"),
        }
    }
}

/// A major CUDA release for which there is a pinned toolchain: fixed versions of the CUDA tools,
/// which cudabox downloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "12")]
    Cuda12,
    #[value(name = "13")]
    Cuda13,
}

/// Where cuda-gdb and the other CUDA tools come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolchainChoice {
    #[default]
    Auto,
    Host,
    Pinned(Series),
    At(PathBuf),
}

impl ToolchainChoice {
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        match text.to_ascii_lowercase().as_bytes() {
            b"auto" => Ok(Self::Auto),
            b"host" => Ok(Self::Host),
            b"12" => Ok(Self::Pinned(Series::Cuda12)),
            b"13" => Ok(Self::Pinned(Series::Cuda13)),
            path if path.contains(&b'/') => Ok(Self::At(text.into())),
            _ => Err("expected auto, host, 12, 13 or a path with a / in it"),
        }
    }
}

impl FromStr for ToolchainChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.as_ref())
    }
}

/// A copy of the conda-forge channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mirror {
    Web(Url),
    Folder(PathBuf),
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a folder, or an http, https or file URL";
        if !text.contains("://") {
            return (!text.is_empty()).then(|| Self::Folder(text.into())).ok_or(EXPECTED);
        }
        let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).or(Err(EXPECTED))?;
        match url.scheme() {
            "http" | "https" => Ok(Self::Web(url)),
            "file" => url.to_file_path().map(Self::Folder).or(Err(EXPECTED)),
            _ => Err(EXPECTED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_a_duration_or_a_word() {
        let seconds = |count| Some(Wait::For(Duration::from_secs(count)));
        for (text, expected) in [
            ("90", seconds(90)),
            ("1h 30m", seconds(5400)),
            ("Forever", Some(Wait::Forever)),
            ("0", Some(Wait::No)),
            ("-1", None),
            ("99999999999999999999h", None),
        ] {
            assert_eq!(text.parse().ok(), expected, "{text}");
        }
    }

    #[test]
    fn mutations_of_a_host_are_never_an_option_for_ssh() {
        crate::fuzz::text(
            &["me@server", "a-oProxyCommand", "me@a-b", "ssh://me@[::1]:22"],
            |text| {
                if let Ok(HostChoice::Ssh(target)) = text.parse() {
                    assert!(target.split('@').all(|part| !part.starts_with('-')));
                    assert!(!target.contains([' ', '\n', '\0', '"', '\\']));
                }
            },
        );
    }

    #[test]
    fn mutations_of_a_mirror_never_give_a_url_with_another_scheme() {
        crate::fuzz::text(&["https://me:x@a.example/b", "file:///a", "ftp://a.example"], |text| {
            if let Ok(Mirror::Web(url)) = text.parse() {
                assert!(["http", "https"].contains(&url.scheme()) && url.has_host());
            }
        });
    }
}
