//! How users name an image.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// What a box's files are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ImageChoice {
    /// The host's own.
    #[default]
    None,
    Named(Reference),
    /// Built from this Dockerfile.
    Built(PathBuf),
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

/// `[REGISTRY/]NAME[:TAG][@DIGEST]`. It holds nothing that a URL, YAML or a Dockerfile would obey.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference(String);

impl Reference {
    /// The name, and the tag or digest. An engine given neither would pull every tag.
    pub fn parts(&self) -> (&str, &str) {
        let (rest, digest) = self.0.split_once('@').unzip();
        let rest = rest.unwrap_or(&self.0);
        let (name, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
        (name.unwrap_or(rest), digest.or(tag).unwrap_or("latest"))
    }

    /// `None` for the engine's default one.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.0.split_once('/')?;
        (first.contains(['.', ':']) || first == "localhost").then_some(first)
    }
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let reference = Self(text.to_owned());
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
        };
        let (name, tag) = reference.parts();
        let is_valid =
            text.split(['/', '@']).all(is_word) && !tag.is_empty() && !tag.contains(['/', '@']);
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
    fn survives_mutations() {
        crate::fuzz::text(&["r.example:5000/a/b:v2@sha256:ab"], |text| {
            let is_inert = |it: Reference| !it.to_string().contains(['"', '$', ' ', '\n', '?']);
            assert!(text.parse().map_or(true, is_inert));
        });
    }
}
