//! The values that settings take, spelled alike in files and in flags.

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
    /// The first of bwrap, docker and podman that works
    #[default]
    Auto,
    /// bubblewrap: no daemon and no root
    Bwrap,
    /// The Docker daemon of this machine
    Docker,
    /// Podman, rootless unless you are root
    Podman,
    /// No box: devices and /tmp are not hidden
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Network {
    /// The host's network
    #[default]
    Host,
    /// Only a loopback of the box's own
    None,
}

/// Gives a `ValueEnum` the same spellings in files and messages as it has in flags.
macro_rules! spelled_as_flags {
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
spelled_as_flags!(RuntimeChoice, Network);

/// Which machine does the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostChoice {
    Here,
    /// What the user would give to `ssh`. It cannot be taken for an option.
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

/// How long to queue for a GPU that is held.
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

/// A major CUDA release for which there is a pinned toolchain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "12")]
    Cuda12,
    #[value(name = "13")]
    Cuda13,
}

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
    fn survives_mutations() {
        let samples = ["1h 30m", "https://me:x@a.example/b", "file:///a", "me@server"];
        crate::fuzz::text(&samples, |text| {
            let _ = (text.parse::<Wait>(), text.parse::<Mirror>(), text.parse::<ToolchainChoice>());
            assert!(text.parse::<HostChoice>().is_err() || !text.starts_with('-'));
        });
    }
}
