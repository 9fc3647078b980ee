//! The key `build`: a Dockerfile's path, or the same settings as in a Compose file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Variable;

const DEFAULT_FILE: &str = "Dockerfile";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Build {
    /// The directory that the Dockerfile copies from.
    pub context: PathBuf,
    /// Relative to `context`, unless it is absolute.
    pub dockerfile: PathBuf,
    pub target: Option<String>,
    pub arguments: Vec<Variable>,
    /// `context` is the one path that the user gave, and may be that of a Dockerfile.
    is_short_form: bool,
}

impl Build {
    /// Call this once `context` is absolute.
    pub(super) fn resolve_short_form(&mut self) {
        if std::mem::take(&mut self.is_short_form) && !self.context.is_dir() {
            self.dockerfile = self.context.canonicalize().unwrap_or(self.context.clone());
            self.context = self.dockerfile.parent().unwrap_or(Path::new("/")).into();
        }
    }

    pub fn dockerfile_path(&self) -> PathBuf {
        self.context.join(&self.dockerfile).components().collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    context: PathBuf,
    dockerfile: Option<PathBuf>,
    target: Option<String>,
    args: Arguments,
}

impl From<Section> for Build {
    fn from(Section { context, dockerfile, target, args }: Section) -> Self {
        let dockerfile = dockerfile.unwrap_or(DEFAULT_FILE.into());
        Self { context, dockerfile, target, arguments: args.0, is_short_form: false }
    }
}

impl<'de> Deserialize<'de> for Build {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrSection;
        impl<'de> Visitor<'de> for PathOrSection {
            type Value = Build;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a path, or the keys context, dockerfile, target and args")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<Build, E> {
                let section = Section { context: path.into(), ..Section::default() };
                Ok(Build { is_short_form: true, ..section.into() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Build, A::Error> {
                Section::deserialize(MapAccessDeserializer::new(map)).map(Into::into)
            }
        }
        deserializer.deserialize_any(PathOrSection)
    }
}

#[derive(Default)]
struct Arguments(Vec<Variable>);

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct MapOrList;
        impl<'de> Visitor<'de> for MapOrList {
            type Value = Vec<Variable>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("`NAME: value` lines, or a list of NAME=value")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                let texts = Vec::<String>::deserialize(SeqAccessDeserializer::new(list))?;
                Ok(texts.iter().map(|text| Variable::parse(text.as_ref())).collect())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                let entries = BTreeMap::deserialize(MapAccessDeserializer::new(map))?;
                Ok(entries.into_iter().map(Variable::from_entry).collect())
            }
        }
        deserializer.deserialize_any(MapOrList).map(Self)
    }
}
