//! The keys of a configuration file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use crate::config::{
    Count, GpuId, HostChoice, ImageChoice, Mirror, Network, Policy, Request, RuntimeChoice,
    Settings, ToolchainChoice, Variable, Wait,
};
use crate::lease::Share;
use crate::probe::mounts::MountRequest;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "lines of the form `key: value`")]
pub struct File {
    /// A GPU, or a list of them: an index, a UUID or the start of one, or a PCI address.
    gpu: Option<OneOrMore<GpuId>>,
    /// A number of GPUs, or `all`.
    gpu_count: Option<Parsed<Count>>,
    /// `true` for a box with no GPU. Set only one of these three keys.
    no_gpu: Option<bool>,
    /// `true` allows a GPU that drives a display.
    allow_display: Option<bool>,
    /// Whose held GPUs a box may join: `none`, `own` or `any`.
    share: Option<Parsed<Share>>,
    /// How long to queue for a GPU: a duration such as `10m`, `forever` or `false`.
    wait: Option<Parsed<Wait>>,
    /// A target for `ssh`, or `none`.
    host: Option<Parsed<HostChoice>>,
    /// `true` copies the project to `host`, and works in that copy.
    sync: Option<bool>,
    /// `auto`, `bwrap`, `docker`, `podman` or `none`.
    runtime: Option<Parsed<RuntimeChoice>>,
    /// An image to use in place of the host's files, or `none`.
    image: Option<Parsed<ImageChoice>>,
    /// A Dockerfile to build that image from. Set only one of these two keys.
    build: Option<Parsed<PathBuf>>,
    /// `auto`, `host`, `12`, `13` or a toolkit's path.
    toolchain: Option<Parsed<ToolchainChoice>>,
    /// The URL or the folder of a copy of the conda-forge channel.
    mirror: Option<Parsed<Mirror>>,
    /// `host` or `none`.
    network: Option<Parsed<Network>>,
    /// A list of `SRC[:DST][:ro]`.
    mounts: Option<OneOrMore<MountRequest>>,
    /// A list of device nodes, other than GPUs and displays.
    devices: Option<OneOrMore<PathBuf>>,
    /// Indented `NAME: value` lines. A name with no value forwards your own.
    env: Option<Variables>,
    /// Only in the system's file: `gpus`, a list, and `max_gpus_per_user`, a number.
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
            origins: BTreeMap::new(),
            gpus,
            allow_display: self.allow_display,
            share: self.share.map(|it| it.0),
            wait: self.wait.map(|it| it.0),
            policy: self.policy.map(|section| Policy {
                gpus: section.gpus.map(|it| it.0),
                max_gpus_per_user: section.max_gpus_per_user,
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
