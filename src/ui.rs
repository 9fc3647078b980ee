//! Prints all of cudabox's output: results to standard output, and messages to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use crate::error::{CONTINUATION, Context, Error, Result};
use crate::text::{escape_json_controls, plain_text, table};

/// Which messages are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ui {
    /// Prints no message. Use this for work that will be done again later, so that no message
    /// appears twice.
    Silent,
    Quiet,
    #[default]
    Normal,
    Verbose,
}

impl Ui {
    /// Prints a message even with `--quiet`, such as where the user's files were saved.
    pub fn notice(self, text: impl AsRef<str>) {
        let prefix = style("cudabox:").for_stderr().bold();
        if self != Self::Silent {
            to_stderr(&format!("{prefix} {}\n", printable(text.as_ref())));
        }
    }

    /// Prints a message, except with `--quiet`.
    pub fn note(self, text: impl AsRef<str>) {
        if self != Self::Quiet {
            self.notice(text);
        }
    }

    /// Prints a message only with `--verbose`.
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

    /// A spinner that is first drawn when `tick` is called, so that a short wait shows nothing.
    pub fn spinner(self, message: &str) -> ProgressBar {
        let message = printable(message);
        self.progress("{spinner} {msg}").with_message(message)
    }

    /// Shows a spinner if `work` takes long.
    pub fn while_busy<T>(self, message: &str, work: impl FnOnce() -> T) -> T {
        let (spinner, (done, finished)) = (self.spinner(message), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    spinner.tick();
                }
            });
            let _done = done;
            work()
        })
    }

    fn progress(self, template: &str) -> ProgressBar {
        match ProgressStyle::with_template(template) {
            Ok(style) if self != Self::Quiet && !IS_PLAIN.load(Ordering::Relaxed) => {
                ProgressBar::no_length()
                    .with_style(style)
                    .with_finish(indicatif::ProgressFinish::AndClear)
            }
            _ => ProgressBar::hidden(),
        }
    }
}

/// How long a wait may last before it shows a spinner, and how often the spinner is redrawn.
pub const TICK: Duration = Duration::from_millis(250);

static IS_PLAIN: AtomicBool = AtomicBool::new(false);

/// Turns off colours and progress, for a terminal whose output goes to a file or a pipe.
pub fn use_plain_text() {
    IS_PLAIN.store(true, Ordering::Relaxed);
    console::set_colors_enabled_stderr(false);
}

/// Copies another terminal's output to standard error.
pub fn relay_terminal_output(bytes: &[u8]) {
    match io::stderr().is_terminal() {
        true => to_stderr(&String::from_utf8_lossy(bytes)),
        false => to_stderr(&plain_text(bytes).replace('\r', "")),
    }
}

/// Prints an error with its causes and hints.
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

/// Prints the text of a report to standard error, after the program's own output.
pub fn findings(lines: &[String]) {
    let styled = |line: &String| match printable(line) {
        line if line.starts_with(' ') => line,
        line => match line.split_at_checked("hint:".len()) {
            Some((label @ ("hint:" | "note:"), rest)) => {
                format!("{}{rest}", style(label).for_stderr().cyan().bold())
            }
            _ => style(line).for_stderr().bold().to_string(),
        },
    };
    to_stderr(&lines.iter().map(|line| styled(line) + "\n").collect::<String>());
}

/// Prints an error for the cudabox process that started this one. See [`error_in`].
pub fn error_as_json(error: &Error) {
    to_stderr(&format!("\n{}\n", serde_json::to_string(error).unwrap_or_default()));
}

/// Reads the error that [`error_as_json`] wrote at the end of this output.
pub fn error_in(output: &str) -> Option<Error> {
    serde_json::from_str(output.lines().last()?).ok()
}

/// Prints a command's result. It is not an error if the reader closes the pipe, as `head` does.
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

/// Like [`report`], but does not escape control characters.
pub fn report_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints the result of a command that was given `--json`.
pub fn report_json(value: &impl serde::Serialize) -> Result<()> {
    report_bytes(json_text(value)?.as_bytes())
}

/// Indented JSON that is safe on a terminal. [`printable`] cannot be used here, because its escapes
/// are not valid JSON.
pub fn json_text(value: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string_pretty(value).context("cannot write JSON")?;
    Ok(escape_json_controls(&json) + "\n")
}

/// Escapes control characters. Other people choose the names of files and processes, and those
/// names must not be able to send commands to the terminal.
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
    // If standard error cannot be written, there is no way to report that.
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }

    #[test]
    fn json_keeps_every_character_and_prints_no_control_character() {
        let text = String::from_iter(('\0'..='\u{ff}').flat_map(|it| ['\\', it]));
        let json = json_text(&text).unwrap();
        assert!(!json.trim_end().contains(char::is_control), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
