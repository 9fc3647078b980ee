//! Validates and generates session names.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

/// A session's name: safe in a path, in a container's name and on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionName(String);

impl SessionName {
    const MAX_LENGTH: usize = 40;

    fn allows(character: char) -> bool {
        character.is_ascii_alphanumeric() || "_-.".contains(character)
    }

    /// A name made from the program's file name and `suffix`, such as `bitreverse-3f2a`.
    pub fn for_program(program: &Path, suffix: u16) -> Self {
        let stem = program.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.chars().filter(|&c| Self::allows(c));
        let stem: String = stem.skip_while(|c| !c.is_ascii_alphanumeric()).take(24).collect();
        Self(format!("{}-{suffix:04x}", if stem.is_empty() { "box" } else { &stem }))
    }
}

impl FromStr for SessionName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.len() <= Self::MAX_LENGTH
            && text.chars().all(Self::allows);
        valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            format!(
                "expected up to {} letters, digits, '_', '-' or '.', starting with a letter or digit",
                Self::MAX_LENGTH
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
    fn any_program_yields_a_valid_session_name() {
        for (program, name) in [
            ("./bitreverse.cu", "bitreverse-3f2a"),
            ("/x/-a b\n'c", "abc-3f2a"),
            ("/x/日本", "box-3f2a"),
        ] {
            assert_eq!(Ok(SessionName::for_program(program.as_ref(), 0x3f2a)), name.parse());
        }
    }

    #[test]
    fn mutations_of_a_path_always_yield_a_valid_name() {
        crate::fuzz::text(&["./a b/name-1.cu"], |text| {
            assert!(SessionName::for_program(text.as_ref(), 1).0.parse::<SessionName>().is_ok());
        });
    }
}
