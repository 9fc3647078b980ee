//! Reads a YAML file within fixed limits on time and memory, and reports errors by line.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::deserialize::Mapping;
use crate::error::{Context, Error, Result};

const MAX_BYTES: usize = 1 << 20;
/// The parser's time grows with the square of the nesting depth.
const MAX_BRACKETS: usize = 256;
/// The parser uses about 100 bytes of memory for each key and value, even a very short one.
const MAX_ENTRIES: usize = 20_000;
/// The limit on the file's size multiplied by its number of aliases. Nested aliases need no limit
/// of their own, because no setting is a list of lists.
const MAX_ALIAS_BYTES: usize = 4 << 20;

/// The file's text, without a byte order mark.
pub fn read(path: &Path) -> Result<String> {
    let failure = format!("cannot read {}", path.display());
    let add_hint =
        |error: Error| error.hint("you must be able to read the file and the directories above it");
    // Opening a pipe would hang.
    if !fs::metadata(path).context(&failure).map_err(add_hint)?.is_file() {
        return Err(Error::new(failure).cause("it is not a regular file").hint("remove it"));
    }
    let mut bytes = Vec::new();
    let file = fs::File::open(path).context(&failure).map_err(add_hint)?;
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context(&failure)?;
    if bytes.len() > MAX_BYTES {
        return Err(refusal(path, "it is larger than 1 MiB".into()));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::new(failure).cause("it is not UTF-8 text").hint("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses `key: value` lines. An empty file gives the default. `path` is only for messages.
pub fn parse<T: DeserializeOwned + Default>(path: &Path, text: &str) -> Result<T> {
    if let Some(cause) = exceeded_limit(text) {
        return Err(refusal(path, cause));
    }
    match serde_yaml::from_str::<Option<Mapping<T>>>(text) {
        Ok(mapping) => Ok(mapping.map(|it| it.0).unwrap_or_default()),
        Err(error) => Err(syntax_error(path, text, &error)),
    }
}

/// Looks for the features of YAML with which a small file can use much time or memory. The parser
/// loads a whole document before it returns anything, so these checks must work on the plain text.
/// They also count what is in comments and strings, which only makes them stricter.
fn exceeded_limit(text: &str) -> Option<String> {
    const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
    let starts_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let aliases = text.split('*').skip(1).filter(|rest| rest.starts_with(starts_name)).count();
    let block_entries = text.split_whitespace().filter(|word| word.ends_with(['-', '?', ':']));

    // The parser copies the text of a `%TAG` directive into every tag that uses the directive.
    if text.split(LINE_BREAKS).any(|line| line.starts_with("%TAG")) {
        Some("it has a %TAG directive, which no setting needs".into())
    } else if aliases.saturating_mul(text.len()) > MAX_ALIAS_BYTES {
        Some(format!("it has too many aliases (*NAME) for its size: {aliases}"))
    } else if text.matches(['[', '{']).count() > MAX_BRACKETS {
        Some(format!("it opens more than {MAX_BRACKETS} brackets"))
    } else if block_entries.count() + text.matches(',').count() > MAX_ENTRIES {
        Some(format!("it has more than {MAX_ENTRIES} entries"))
    } else {
        None
    }
}

fn refusal(path: &Path, cause: String) -> Error {
    Error::new(format!("refusing to read {}", path.display()))
        .cause(cause)
        .hint("a configuration file needs only a few lines: shorten or remove it")
}

fn syntax_error(path: &Path, text: &str, error: &serde_yaml::Error) -> Error {
    let line = error.location().map(|location| location.line());
    let source = line.and_then(|line| text.lines().nth(line.saturating_sub(1)));
    if source.is_some_and(|source| source.trim_start_matches(' ').starts_with('\t')) {
        return invalid(path, line)
            .cause("it is indented with a tab character, and YAML needs spaces");
    }
    // The first line of our error already gives the position.
    let message = error.to_string();
    invalid(path, line).cause(message.split(" at line ").next().unwrap_or_default())
}

/// `path:line`, the form that editors understand.
pub fn location(path: &Path, line: Option<usize>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{}{line}", path.display())
}

/// The error for a wrong setting. The caller adds the cause.
pub fn invalid(path: &Path, line: Option<usize>) -> Error {
    Error::new(format!("invalid configuration at {}", location(path, line)))
        .hint("correct or remove that setting")
}

/// The number of the first line that sets `key`.
pub fn line_of(text: &str, key: &str) -> Option<usize> {
    let sets_key = |line: &str| {
        let mut names = line.split(['{', ',']).filter_map(|entry| entry.split_once(':'));
        names.any(|(name, _)| name.trim_matches([' ', '"', '\'']) == key)
    };
    text.lines().position(sets_key).map(|index| index + 1)
}
