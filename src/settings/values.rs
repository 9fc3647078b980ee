//! The values that settings take, spelled alike in files and in flags.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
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
                    format!("expected one of {}", crate::ui::listed(Self::value_variants()))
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

/// `SRC[:DST][:ro]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountRequest {
    pub source: PathBuf,
    pub target: Option<PathBuf>,
    pub read_only: bool,
}

impl MountRequest {
    /// DST is absolute, so only a colon before a slash divides: other colons are part of a name.
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let text = text.as_bytes();
        let read_only = text.ends_with(b":ro");
        let paths = (text.strip_suffix(b":ro").or(text.strip_suffix(b":rw"))).unwrap_or(text);
        let (source, target) = match paths.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&paths[..colon], Some(&paths[colon + 1..])),
            None => (paths, None),
        };
        if source.is_empty() {
            return Err("expected SRC[:DST][:ro]");
        }
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        Ok(Self { source: path(source), target: target.map(path), read_only })
    }
}

impl FromStr for MountRequest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.as_ref())
    }
}

/// `NAME=VALUE`, or a bare `NAME` that forwards the user's own value.
#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: OsString,
    pub value: Option<OsString>,
}

impl Variable {
    pub fn parse(text: &OsStr) -> Self {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
        let mut part = || parts.next().map(|bytes| OsStr::from_bytes(bytes).to_owned());
        Self { name: part().unwrap_or_default(), value: part() }
    }
}

/// The value may be a secret.
impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// A session's name: safe in a path, in a container's name and on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionName(String);

impl SessionName {
    const LONGEST: usize = 40;

    fn allows(character: char) -> bool {
        character.is_ascii_alphanumeric() || "_-.".contains(character)
    }

    /// Such as `bitreverse-3f2a`.
    pub fn after(program: &Path, salt: u16) -> Self {
        let stem = program.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.chars().filter(|&c| Self::allows(c));
        let stem: String = stem.skip_while(|c| !c.is_ascii_alphanumeric()).take(24).collect();
        Self(format!("{}-{salt:04x}", if stem.is_empty() { "box" } else { &stem }))
    }
}

impl FromStr for SessionName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.len() <= Self::LONGEST
            && text.chars().all(Self::allows);
        valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            format!(
                "expected up to {} letters, digits, '_', '-' or '.', the first a letter or digit",
                Self::LONGEST
            )
        })
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_colon_before_a_slash_divides_a_mount() {
        for (text, source, target, read_only) in [
            ("data", "data", None, false),
            ("/data:ro", "/data", None, true),
            ("/a:/b:ro", "/a", Some("/b"), true),
            ("/runs/12:30,x:/mnt/a:b", "/runs/12:30,x", Some("/mnt/a:b"), false),
        ] {
            let (source, target) = (source.into(), target.map(PathBuf::from));
            assert_eq!(text.parse(), Ok(MountRequest { source, target, read_only }));
        }
    }

    #[test]
    fn any_program_yields_a_valid_session_name() {
        for (program, name) in [
            ("./bitreverse.cu", "bitreverse-3f2a"),
            ("/x/-a b\n'c", "abc-3f2a"),
            ("/x/日本", "box-3f2a"),
        ] {
            assert_eq!(Ok(SessionName::after(program.as_ref(), 0x3f2a)), name.parse());
        }
    }

    #[test]
    fn survives_mutations() {
        let samples = [
            "1h 30m",
            "a:/b:ro",
            "https://me:x@a.example/b",
            "file:///a",
            "me@server",
            "K=V",
            "name-1",
        ];
        crate::fuzz::text(&samples, |text| {
            let _ = (text.parse::<Wait>(), text.parse::<Mirror>(), text.parse::<ToolchainChoice>());
            assert!(text.parse::<MountRequest>().is_err() || !text.is_empty());
            assert!(text.parse::<HostChoice>().is_err() || !text.starts_with('-'));
            assert!(!Variable::parse(text.as_ref()).name.as_bytes().contains(&b'='));
            assert!(
                SessionName::after(text.as_ref(), 1).to_string().parse::<SessionName>().is_ok()
            );
        });
    }
}
