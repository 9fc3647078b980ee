//! Reads a YAML file that may be huge or hostile, and says where it is wrong.

use std::cell::Cell;
use std::fmt;
use std::fs;
use std::io::Read;
use std::path::Path;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use crate::error::{Context, Error, Result};

const MOST_BYTES: usize = 1 << 20;
/// The parser takes time in proportion to the square of the nesting.
const MOST_BRACKETS: usize = 256;

pub fn read(path: &Path) -> Result<String> {
    let failure = format!("cannot read {}", path.display());
    // Opening a pipe would hang.
    let unreadable =
        |error: Error| error.hint("it, and the directories above it, must be readable by you");
    if !fs::metadata(path).context(&failure).map_err(unreadable)?.is_file() {
        return Err(Error::new(failure).cause("it is not a regular file").hint("remove it"));
    }
    let mut bytes = Vec::new();
    let file = fs::File::open(path).context(&failure).map_err(unreadable)?;
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).context(&failure)?;
    if bytes.len() > MOST_BYTES {
        return Err(too_much(path, "it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::new(failure).cause("it is not UTF-8 text").hint("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A file with nothing in it gives the default.
pub fn parse<T: DeserializeOwned + Default>(path: &Path, text: &str) -> Result<T> {
    if text.matches(['[', '{']).count() > MOST_BRACKETS {
        return Err(too_much(path, &format!("it opens more than {MOST_BRACKETS} brackets")));
    }
    let left = Cell::new(Some(MOST_BYTES));
    let weighed = Budget(&left).deserialize(serde_yaml::Deserializer::from_str(text));
    // The parser has a limit of its own, which a tower of aliases reaches first.
    let towers = weighed.as_ref().is_err_and(|it| it.to_string().starts_with("repetition limit"));
    if left.get().is_none() || towers {
        return Err(too_much(path, "with its aliases expanded, it is larger than 1 MiB"));
    }
    let has_tab = |error: &serde_yaml::Error| {
        let line = error.location().and_then(|it| text.lines().nth(it.line().saturating_sub(1)));
        line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t'))
    };
    let parsed =
        weighed.and_then(|()| serde_yaml::from_str::<Option<T>>(text)).map_err(|error| {
            let problem = error.to_string();
            let problem = match problem.split(" at line ").next().unwrap_or_default() {
                _ if has_tab(&error) => {
                    "it is indented with a tab character, and YAML needs spaces"
                }
                // The file may be a link to one that holds a secret, which this would quote.
                quoting if quoting.starts_with("invalid type: string") => {
                    "expected lines of the form `key: value`"
                }
                problem => problem,
            };
            invalid(path, error.location().map(|location| location.line()))
                .cause(problem.replace("a boolean", "true or false"))
        })?;
    Ok(parsed.unwrap_or_default())
}

/// `path:line`, as editors read it.
pub fn place(path: &Path, line: Option<usize>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{}{line}", path.display())
}

pub fn invalid(path: &Path, line: Option<usize>) -> Error {
    Error::new(format!("invalid configuration at {}", place(path, line)))
        .hint("correct or remove that setting")
}

/// The line of a key that the file is known to hold.
pub fn line_of(text: &str, key: &str) -> Option<usize> {
    let sets_key = |line: &str| {
        let mut names = line.split(['{', ',']).filter_map(|entry| entry.split_once(':'));
        names.any(|(name, _)| name.trim_matches([' ', '"', '\'']) == key)
    };
    text.lines().position(sets_key).map(|index| index + 1)
}

fn too_much(path: &Path, why: &str) -> Error {
    Error::new(format!("refusing to read {}", path.display()))
        .cause(why)
        .hint("a configuration file needs only a few lines: shorten or remove it")
}

/// Walks a document with its aliases expanded, keeping nothing, until the budget is spent.
#[derive(Clone, Copy)]
struct Budget<'a>(&'a Cell<Option<usize>>);

impl Budget<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        // Each value costs memory beyond its text.
        const PER_VALUE: usize = 32;
        self.0.set(self.0.get().and_then(|left| left.checked_sub(bytes + PER_VALUE)));
        self.0.get().map(drop).ok_or_else(|| E::custom("too large"))
    }
}

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! spend_on_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $scalar) -> Result<(), E> {
            self.spend(0)
        }
    )*};
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value without a !tag")
    }

    spend_on_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    spend_on_scalars!(visit_i128: i128, visit_u128: u128);

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.spend(0)
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.spend(0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.spend(text.len())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        self.spend(0)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(self, self)?.is_some() {}
        self.spend(0)
    }
}
