//! Parses the settings that choose a container image.

use std::fmt;
use std::str::FromStr;

use super::Build;

/// Where a box's root file system comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ImageChoice {
    /// No image: the box sees the host's files.
    #[default]
    None,
    Named(Reference),
    Built(Build),
}

impl FromStr for ImageChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("none") {
            Ok(Self::None)
        } else {
            text.parse().map(Self::Named)
        }
    }
}

/// `[REGISTRY/]NAME[:TAG][@DIGEST]`. It has no character that would need escaping in a URL, in
/// YAML or in a Dockerfile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference(String);

impl Reference {
    /// The name, and the tag or digest. The default tag is `latest`, because Docker pulls every tag
    /// if it is given none.
    pub fn parts(&self) -> (&str, &str) {
        let (rest, digest) = self.0.split_once('@').unzip();
        let rest = rest.unwrap_or(&self.0);
        let (name, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
        (name.unwrap_or(rest), digest.or(tag).unwrap_or("latest"))
    }

    /// `None` for the default registry of Docker or Podman.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.0.split_once('/')?;
        (first.contains(['.', ':']) || first == "localhost").then_some(first)
    }
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let reference = Self(text.to_owned());
        let is_valid_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
        };
        let (name, tag) = reference.parts();
        let is_valid = text.split(['/', '@']).all(is_valid_part)
            && !tag.is_empty()
            && !tag.contains(['/', '@']);
        (is_valid && !name.is_empty())
            .then_some(reference)
            .ok_or("expected an image, such as ubuntu:24.04")
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag() {
        for (text, registry, name, tag) in [
            ("ubuntu", None, "ubuntu", "latest"),
            ("team/train:v2", None, "team/train", "v2"),
            ("localhost:5000/train", Some("localhost:5000"), "localhost:5000/train", "latest"),
            ("r.example/a:v2@sha256:ab", Some("r.example"), "r.example/a", "sha256:ab"),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!((reference.registry(), reference.parts()), (registry, (name, tag)));
        }
        for text in ["", "-v", "a b", "a\nRUN x", "../a", "a:", "me:secret@r.example/a", "$A"] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    #[test]
    fn mutations_of_a_reference_never_need_escaping() {
        crate::fuzz::text(&["r.example:5000/a/b:v2@sha256:ab"], |text| {
            let is_safe = |it: Reference| !it.to_string().contains(['"', '$', ' ', '\n', '?']);
            assert!(text.parse().map_or(true, is_safe));
        });
    }
}
