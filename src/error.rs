//! The one error type: what happened, why, and what to type next.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How a hint starts if it continues the one before it.
pub const CONTINUATION: &str = "        ";

/// Whose fault an error is, which decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// cudabox itself failed or refused.
    Failed = 125,
    /// The command exists but cannot be executed.
    CannotExecute = 126,
    /// The command does not exist.
    NotFound = 127,
}

/// Serializable, since errors also arise inside the box and are shown outside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub causes: Vec<String>,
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

    /// Continues the last hint with lines that are there to be copied.
    pub fn verbatim(self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.hints(lines.into_iter().map(|line| format!("{CONTINUATION}{}", line.as_ref())))
    }

    /// Adds the whole chain of a library's error as one cause.
    pub fn because(self, source: &(dyn std::error::Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(source), |error| error.source());
        let mut cause = String::new();
        for text in chain().map(ToString::to_string) {
            let text = text.split(" (os error").next().unwrap_or_default();
            if !cause.contains(text) {
                cause += if cause.is_empty() { "" } else { ": " };
                cause += text;
            }
        }
        let disk_full = chain().any(|error| {
            matches!(
                error.downcast_ref().map(io::Error::kind),
                Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            )
        });
        let hint = "free some space there; `cudabox clean` removes cudabox's own caches";
        self.cause(cause).hints(disk_full.then(|| hint.to_owned()))
    }

    /// Adds how one of several alternatives has failed, and how to mend that one.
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
        self.map_err(|source| Error::new(message).because(&source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_brings_its_own_remedy() {
        let full = io::Error::from(rustix::io::Errno::NOSPC);
        let error = Error::new("cannot write").because(&full);
        assert_eq!(error.summary(), "cannot write: No space left on device");
        assert!(error.hints[0].starts_with("free some space"));
    }
}
