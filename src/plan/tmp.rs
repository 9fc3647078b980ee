//! A private `/tmp` that loses nothing: which host entries show in it, and which go back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::PlanInputs;
use crate::config::Variable;
use crate::error::{Error, Result};
use crate::probe::facts::HostFacts;
use crate::probe::libraries::Environment;
use crate::probe::tmp::{Entry, TMP};
use crate::probe::user;

/// Variables whose paths a program cannot do without.
const LOCATIONS: [&str; 7] =
    ["HOME", "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "SSH_AUTH_SOCK", "KRB5CCNAME"];

/// Each shared entry is a mount, and bubblewrap's time grows with the square of their number.
pub(super) const MOST_SHARED: usize = 1000;

/// Names are of entries directly under `/tmp`.
#[derive(Clone, Debug, Default)]
pub struct TmpPlan {
    /// Host entries that the box sees: files and directories bound, links made again.
    pub shared: BTreeMap<OsString, Entry>,
    /// Named on the command line but not there yet: they move to the host afterwards.
    pub outputs: BTreeSet<OsString>,
    /// PyTorch's cache. If the box is the first to make it, it moves to the host in silence.
    pub cache: Option<OsString>,
    /// Mount points further down, which an engine would otherwise make as root.
    pub in_home: BTreeMap<PathBuf, Entry>,
}

impl TmpPlan {
    pub(super) fn new(wish: &PlanInputs, found: &HostFacts) -> Result<Self> {
        let cache = wish.image.is_none().then(|| inductor_cache(&wish.environment));
        let mut plan = Self { cache, in_home: found.in_home.clone(), ..Self::default() };
        let promised = found.promised.iter().map(|(name, entry)| match entry {
            Entry::Missing => (name, &Entry::Directory),
            entry => (name, entry),
        });
        for (name, entry) in found.named.iter().chain(&found.needed).chain(promised) {
            if !matches!(entry, Entry::Missing | Entry::Unwanted) {
                plan.shared.insert(name.clone(), entry.clone());
            }
        }
        let missing = found.named.iter().filter(|(_, entry)| **entry == Entry::Missing);
        plan.outputs = missing.map(|(name, _)| name.clone()).collect();
        plan.outputs.retain(|name| !plan.shared.contains_key(name));
        plan.cache.take_if(|name| plan.shared.contains_key(name));
        if plan.shared.len() > MOST_SHARED {
            return Err(Error::new(format!(
                "a box can share {MOST_SHARED} entries of the host's /tmp"
            ))
            .cause(format!("the working directory and the arguments take {}", plan.shared.len()))
            .hint("work in a subdirectory of /tmp, which counts as one"));
        }
        Ok(plan)
    }

    /// Whether the box sees the directory in which an MPS server usually listens.
    pub(super) fn shows_mps(&self) -> bool {
        self.shared.contains_key(OsStr::new("nvidia-mps"))
    }

    /// What must stand in the box's `/tmp` before it starts, relative to that.
    pub fn stubs(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        let deeper =
            self.in_home.iter().filter_map(|(path, it)| Some((path.strip_prefix(TMP).ok()?, it)));
        self.shared.iter().map(|(name, entry)| (name.as_ref(), entry)).chain(deeper)
    }

    pub fn bound(&self) -> impl Iterator<Item = &OsString> {
        let bound = self.shared.iter().filter(|(_, entry)| !matches!(entry, Entry::Link(_)));
        bound.map(|(name, _)| name)
    }
}

/// Named as Python's `getpass.getuser` names the user.
fn inductor_cache(environment: &Environment) -> OsString {
    let mut names = ["LOGNAME", "USER"].iter().filter_map(|it| environment.get(OsStr::new(it)));
    let name = names.find(|name| !name.is_empty()).map(|name| name.display().to_string());
    let name = name.unwrap_or_else(|| user::name_of(user::uid()));
    format!("torchinductor_{}", name.replace(['/', '\\'], "_")).into()
}

/// The paths in the variables that the user has set or forwarded.
pub(super) fn paths_in_variables(environment: &Environment, set: &[Variable]) -> Vec<PathBuf> {
    paths_in(environment, set.iter().map(|variable| variable.name.as_os_str()))
}

/// The paths that programs use without being told to.
pub(super) fn customary_paths(environment: &Environment) -> Vec<PathBuf> {
    let mut paths = paths_in(environment, LOCATIONS.iter().map(OsStr::new));
    let defaults = [format!("krb5cc_{}", user::uid()).into(), inductor_cache(environment)];
    paths.extend(defaults.map(|name| Path::new(TMP).join(name)));
    paths
}

fn paths_in<'a>(environment: &Environment, names: impl Iterator<Item = &'a OsStr>) -> Vec<PathBuf> {
    let values = names.filter_map(|name| environment.get(name));
    let paths = values.flat_map(|value| std::env::split_paths(value).chain([value.into()]));
    paths.filter(|path| path.is_absolute()).collect()
}

/// Every path that these arguments could be giving.
pub(super) fn paths_in_words(words: Vec<&OsStr>, cwd: &Path) -> Vec<PathBuf> {
    let paths = words.into_iter().flat_map(|word| paths_in_word(word.as_bytes()));
    paths.map(|path| cwd.join(OsStr::from_bytes(path))).collect()
}

/// `PATH`, `key=PATH`, `-oPATH`, `@PATH`, and lists of those. The text of a script is not
/// searched: its `/tmp` is meant to be private.
fn paths_in_word(word: &[u8]) -> Vec<&[u8]> {
    let value = value_of(word);
    let mut paths = vec![word, value];
    if !value.iter().any(u8::is_ascii_whitespace) {
        paths.extend(value.split(|byte| b",:".contains(byte)).map(value_of));
    }
    paths.retain(|path| !path.is_empty() && !path.starts_with(b"-"));
    paths.dedup();
    paths
}

fn value_of(word: &[u8]) -> &[u8] {
    let key_end = word.iter().position(|byte| b"=/ \t\n".contains(byte));
    match key_end.map(|end| (&word[..end], &word[end..])) {
        Some((_, [b'=', value @ ..])) => value,
        Some(([b'-', _] | [b'@'], path @ [b'/', ..])) => path,
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_paths_in_the_usual_forms_of_argument() {
        let cases: [(&str, &[&str]); 11] = [
            ("/tmp/a b/c", &["/tmp/a b/c"]),
            ("--out=/tmp/a=b", &["/tmp/a=b"]),
            ("of=/tmp/a", &["/tmp/a"]),
            ("-o/tmp/a", &["/tmp/a"]),
            ("@/tmp/a", &["/tmp/a"]),
            ("--in=/tmp/a,/tmp/b", &["/tmp/a,/tmp/b", "/tmp/a", "/tmp/b"]),
            ("n=1,out=/tmp/a", &["/tmp/a"]),
            ("-I/usr,-I/tmp/a", &["/tmp/a"]),
            ("echo 1 >/tmp/a", &[]),
            ("data/tmp/a", &[]),
            ("--verbose", &[]),
        ];
        for (word, expected) in cases {
            let mut paths = paths_in_words(vec![word.as_ref()], "/home".as_ref());
            paths.retain(|path| path.starts_with(TMP));
            assert_eq!(paths, Vec::from_iter(expected.iter().map(PathBuf::from)), "{word}");
        }
    }

    #[test]
    fn survives_mutations() {
        crate::fuzz::bytes(&[b"--in=/tmp/a,/tmp/b", b"-o/tmp/a", b"@/a"], |word| {
            assert!(paths_in_word(word).iter().all(|path| !path.is_empty()));
        });
    }
}
