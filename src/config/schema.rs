//! The keys of a configuration file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use crate::gpu::{Count, GpuId, Policy, Request, Share};
use crate::settings::{
    HostChoice, ImageChoice, Mirror, MountRequest, Network, RuntimeChoice, Settings,
    ToolchainChoice, Variable, Wait,
};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "lines of the form `key: value`")]
pub struct File {
    gpu: Option<OneOrMore<GpuId>>,
    gpu_count: Option<Parsed<Count>>,
    no_gpu: Option<bool>,
    allow_display: Option<bool>,
    share: Option<Parsed<Share>>,
    wait: Option<Parsed<Wait>>,
    host: Option<Parsed<HostChoice>>,
    sync: Option<bool>,
    runtime: Option<Parsed<RuntimeChoice>>,
    image: Option<Parsed<ImageChoice>>,
    build: Option<Parsed<PathBuf>>,
    toolchain: Option<Parsed<ToolchainChoice>>,
    mirror: Option<Parsed<Mirror>>,
    network: Option<Parsed<Network>>,
    mounts: Option<OneOrMore<MountRequest>>,
    devices: Option<OneOrMore<PathBuf>>,
    env: Option<Variables>,
    policy: Option<PolicySection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "indented lines of the form `key: value`")]
struct PolicySection {
    gpus: Option<OneOrMore<GpuId>>,
    max_gpus_per_user: Option<usize>,
}

impl File {
    /// Fails with a key that contradicts another, and how.
    pub fn into_settings(self) -> Result<Settings, (&'static str, &'static str)> {
        const ONLY_ONE: &str = "expected only one of gpu, gpu_count and no_gpu";
        let named = self.gpu.map(|ids| ids.0).filter(|ids| !ids.is_empty());
        let gpus = match (named, self.gpu_count, self.no_gpu) {
            (Some(_), Some(_), _) => return Err(("gpu_count", ONLY_ONE)),
            (None, None, Some(true)) => Some(Request::None),
            (_, _, Some(true)) => return Err(("no_gpu", ONLY_ONE)),
            (Some(ids), None, _) => Some(Request::Named(ids)),
            (None, Some(count), _) => Some(Request::Count(count.0)),
            (None, None, Some(false)) => Some(Request::Unstated),
            (None, None, None) => None,
        };
        let image = match (self.image, self.build) {
            (Some(_), Some(_)) => return Err(("build", "expected only one of image and build")),
            (image, build) => image.map(|it| it.0).or(build.map(|it| ImageChoice::Built(it.0))),
        };
        Ok(Settings {
            image,
            project: None,
            gpus,
            allow_display: self.allow_display,
            share: self.share.map(|it| it.0),
            wait: self.wait.map(|it| it.0),
            policy: self.policy.map(|section| Policy {
                gpus: section.gpus.map(|it| it.0),
                most_per_user: section.max_gpus_per_user,
            }),
            host: self.host.map(|it| it.0),
            sync: self.sync,
            runtime: self.runtime.map(|it| it.0),
            toolchain: self.toolchain.map(|it| it.0),
            mirror: self.mirror.map(|it| it.0),
            network: self.network.map(|it| it.0),
            mounts: self.mounts.map(|it| it.0).unwrap_or_default(),
            devices: self.devices.map(|it| it.0).unwrap_or_default(),
            env: self.env.map(|it| it.0).unwrap_or_default(),
        })
    }
}

/// A scalar read as its flag would be. Parsing inside the visitor gives the error its line.
struct Parsed<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar<T>(PhantomData<T>);
        impl<T: FromStr<Err: Display>> Visitor<'_> for Scalar<T> {
            type Value = Parsed<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a single value")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                text.parse().map(Parsed).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Scalar(PhantomData))
    }
}

/// A list, or a lone value standing for a list of one.
struct OneOrMore<T>(Vec<T>);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: FromStr<Err: Display>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value or a list of values")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![text.parse().map_err(E::custom)?])
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
                let items = std::iter::from_fn(|| list.next_element::<Parsed<T>>().transpose());
                items.map(|item| Ok(item?.0)).collect()
            }
        }
        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

/// A map from names to values, where an empty value forwards the user's own.
struct Variables(Vec<Variable>);

impl<'de> Deserialize<'de> for Variables {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = BTreeMap<String, Option<String>>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("indented lines of the form `NAME: value`")
            }

            /// serde's own message would quote the text, which may hold a secret.
            fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
                Err(E::invalid_type(de::Unexpected::Other("text"), &self))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        let entries = deserializer.deserialize_any(Entries)?.into_iter();
        let variable = |(name, value): (String, Option<String>)| Variable {
            name: name.into(),
            value: value.map(Into::into),
        };
        Ok(Self(entries.map(variable).collect()))
    }
}
