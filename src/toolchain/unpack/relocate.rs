//! Writes the path of a prefix (the directory that packages are installed in) into a conda
//! package's files.
//!
//! A package is built under a long placeholder path, which its files then contain. The installer
//! replaces the placeholder with the real path.

use memchr::{memchr, memmem};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileMode {
    /// The file may change its length.
    #[default]
    Text,
    /// The placeholder is inside C strings, and nothing after such a string may move.
    Binary,
}

/// The prefix is longer than the placeholder, so a binary file has no room for it.
#[derive(Debug, PartialEq, Eq)]
pub struct PrefixTooLong;

/// Returns `content` with each `placeholder` replaced by `prefix`.
pub fn relocate(
    content: &[u8],
    mode: FileMode,
    placeholder: &[u8],
    prefix: &[u8],
) -> Result<Vec<u8>, PrefixTooLong> {
    match mode {
        FileMode::Text => Ok(replace(content, placeholder, prefix)),
        FileMode::Binary if prefix.len() > placeholder.len() => Err(PrefixTooLong),
        FileMode::Binary => Ok(replace_in_c_strings(content, placeholder, prefix)),
    }
}

fn replace(content: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for start in memmem::find_iter(content, old) {
        result.extend_from_slice(&content[copied..start]);
        result.extend_from_slice(new);
        copied = start + old.len();
    }
    result.extend_from_slice(&content[copied..]);
    result
}

/// Pads each changed string with zero bytes at its end, so that the string keeps its size.
fn replace_in_c_strings(content: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(content.len());
    for start in memmem::find_iter(content, old) {
        // One string may hold several placeholders, and the first of them has handled the whole
        // string.
        if start >= result.len() {
            let end = memchr(0, &content[start..]).map_or(content.len(), |length| start + length);
            result.extend_from_slice(&content[result.len()..start]);
            result.extend(replace(&content[start..end], old, new));
            result.resize(end, 0);
        }
    }
    result.extend_from_slice(&content[result.len()..]);
    result
}

#[cfg(test)]
mod tests {
    use super::FileMode::{Binary, Text};
    use super::*;

    #[test]
    fn replaces_the_placeholder_in_text_and_in_c_strings() {
        for (mode, prefix, content, expected) in [
            (Text, "/p", "a=/hold/lib\nb=/hold\n", Ok("a=/p/lib\nb=/p\n")),
            (Text, "/longer", "/hold/lib", Ok("/longer/lib")),
            (Binary, "/p", "x\0/hold/lib\0y", Ok("x\0/p/lib\0\0\0\0y")),
            (Binary, "/p", "/hold/a:/hold/b\0/hold", Ok("/p/a:/p/b\0\0\0\0\0\0\0/p\0\0\0")),
            (Binary, "/same", "/hold/lib\0", Ok("/same/lib\0")),
            (Binary, "/longer", "/hold/lib\0", Err(PrefixTooLong)),
        ] {
            let result = relocate(content.as_bytes(), mode, b"/hold", prefix.as_bytes());
            assert_eq!(result, expected.map(Vec::from), "{content:?}");
        }
    }

    #[test]
    fn a_binary_file_keeps_its_layout_through_mutations() {
        crate::fuzz::bytes(&[b"\x7fELF\0/hold/a:/hold/b\0text\0/hold"], |content| {
            let result = relocate(content, Binary, b"/hold", b"/p").unwrap();
            assert_eq!(result.len(), content.len());
            assert_eq!(memmem::find(&result, b"/hold"), None);
            assert!(content.iter().zip(&result).all(|(&old, &new)| old != 0 || new == 0));
        });
    }
}
