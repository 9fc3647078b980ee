//! Everything cudabox prints: reports on standard output, the rest on standard error.

use std::io::{self, Write};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use crate::error::{CONTINUATION, Context, Error, Result};
use crate::text::table;

/// How much cudabox says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ui {
    /// For a first look at something that will be read again.
    Silent,
    Quiet,
    #[default]
    Normal,
    Verbose,
}

impl Ui {
    /// Something the user must not miss, such as where their files went.
    pub fn notice(self, text: impl AsRef<str>) {
        let prefix = style("cudabox:").for_stderr().bold();
        if self != Self::Silent {
            to_stderr(&format!("{prefix} {}\n", printable(text.as_ref())));
        }
    }

    /// Something that `--quiet` leaves out.
    pub fn note(self, text: impl AsRef<str>) {
        if self != Self::Quiet {
            self.notice(text);
        }
    }

    /// Something that only `--verbose` shows.
    pub fn detail(self, text: impl AsRef<str>) {
        if self == Self::Verbose {
            self.notice(text);
        }
    }

    pub fn download_bar(self, bytes: u64) -> ProgressBar {
        let bar = self.progress("{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left");
        bar.set_length(bytes);
        bar
    }

    /// Drawn only once it is ticked, so that a short wait shows nothing.
    pub fn spinner(self, message: &str) -> ProgressBar {
        let message = printable(message);
        self.progress("{spinner} {msg}").with_message(message)
    }

    fn progress(self, template: &str) -> ProgressBar {
        match ProgressStyle::with_template(template) {
            Ok(style) if self != Self::Quiet => ProgressBar::no_length()
                .with_style(style)
                .with_finish(indicatif::ProgressFinish::AndClear),
            _ => ProgressBar::hidden(),
        }
    }
}

/// How long a wait may last before it shows a spinner, and how often that turns.
pub const TICK: Duration = Duration::from_millis(250);

pub fn error(error: &Error) {
    let label = style("error:").for_stderr().red().bold();
    let mut text = format!("{label} {}\n", printable(&error.message));
    for cause in &error.causes {
        text += &format!("  {}\n", printable(cause));
    }
    for hint in &error.hints {
        if !hint.starts_with(CONTINUATION) {
            text += &format!("{} ", style("hint:").for_stderr().cyan().bold());
        }
        text += &format!("{}\n", printable(hint));
    }
    to_stderr(&text);
}

/// For a cudabox that another has started, and that will show the error in its own way.
pub fn error_as_json(error: &Error) {
    to_stderr(&format!("\n{}\n", serde_json::to_string(error).unwrap_or_default()));
}

/// The error that [`error_as_json`] ended this output with.
pub fn error_in(output: &str) -> Option<Error> {
    serde_json::from_str(output.lines().last()?).ok()
}

/// Prints a command's result. A reader that leaves early, as `head` does, is no error.
pub fn report(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let text: String = lines.into_iter().map(|line| printable(line.as_ref()) + "\n").collect();
    report_bytes(text.as_bytes())
}

pub fn report_table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    report(table(&Vec::from_iter([heading.map(String::from)].into_iter().chain(rows))))
}

pub fn report_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn report_json(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).context("cannot write JSON")?;
    report(json.lines())
}

/// File and process names are other people's text, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn to_stderr(text: &str) {
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
