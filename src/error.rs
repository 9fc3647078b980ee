//! Defines cudabox's error type, which says what happened, why, and what to do next.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

type Source = dyn std::error::Error + 'static;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A hint that starts with this indentation continues the previous hint.
pub const CONTINUATION: &str = "        ";

/// The kind of failure. Its value is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// cudabox itself failed or refused.
    Failed = 125,
    /// The command exists but cannot be executed.
    CannotExecute = 126,
    /// The command does not exist.
    NotFound = 127,
}

/// An error for the user. It is serializable, so that an error inside the box can be shown outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    /// What happened, in one line.
    pub message: String,
    /// Why it happened.
    pub causes: Vec<String>,
    /// What the user can do about it.
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: Kind::Failed, message: message.into(), causes: Vec::new(), hints: Vec::new() }
    }

    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn cause(self, cause: impl Into<String>) -> Self {
        self.causes([cause.into()])
    }

    pub fn causes(mut self, causes: impl IntoIterator<Item = String>) -> Self {
        self.causes.extend(causes);
        self
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.hints([hint.into()])
    }

    pub fn hints(mut self, hints: impl IntoIterator<Item = String>) -> Self {
        self.hints.extend(hints);
        self
    }

    /// Adds lines for the user to copy, indented under the last hint.
    pub fn verbatim(self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.hints(lines.into_iter().map(|line| format!("{CONTINUATION}{}", line.as_ref())))
    }

    /// Adds a library's error, and the errors that led to it, as one cause.
    pub fn caused_by(self, source: &Source) -> Self {
        let disk_full = chain(source).any(|error| {
            matches!(
                error.downcast_ref().map(io::Error::kind),
                Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            )
        });
        let hint = "free some space there; `cudabox clean` removes cudabox's own caches";
        self.cause(text_of(source)).hints(disk_full.then(|| hint.to_owned()))
    }

    /// Adds the error and the hints of one failed alternative, such as one runtime of several.
    pub fn failed_with(self, alternative: impl Display, error: &Self) -> Self {
        self.cause(format!("{alternative}: {}", error.summary()))
            .hints(error.hints.iter().map(|hint| format!("for {alternative}: {hint}")))
    }

    /// The message and its causes on one line, for use as the cause of another error.
    pub fn summary(&self) -> String {
        [std::slice::from_ref(&self.message), &self.causes].concat().join(": ")
    }
}

/// Says what was being attempted when a library call failed.
pub trait Context<T> {
    fn context(self, message: impl Into<String>) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, message: impl Into<String>) -> Result<T> {
        self.map_err(|source| Error::new(message).caused_by(&source))
    }
}

/// A library's error, and the errors that led to it, on one line.
pub fn text_of(error: &Source) -> String {
    let mut line = String::new();
    for text in chain(error).map(ToString::to_string) {
        let text = text.split(" (os error").next().unwrap_or_default();
        // Many errors already quote their source, so skip a text that is there.
        if !line.contains(text) {
            line += if line.is_empty() { "" } else { ": " };
            line += text;
        }
    }
    line
}

fn chain(error: &Source) -> impl Iterator<Item = &Source> {
    std::iter::successors(Some(error), |&error| error.source())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_adds_a_hint() {
        let full = io::Error::from(rustix::io::Errno::NOSPC);
        let error = Error::new("cannot write").caused_by(&full);
        assert_eq!(error.summary(), "cannot write: No space left on device");
        assert!(error.hints[0].starts_with("free some space"));
    }
}
