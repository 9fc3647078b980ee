//! Formats values as text for messages and reports.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// Formats rows as lines, with the columns aligned.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        // The last column is not padded, and may be very long.
        let cells = rows.iter().filter(|_| column + 1 < N).map(|row| row[column].chars().count());
        cells.max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let line: String = cells
            .map(|(cell, width)| {
                cell.clone() + &" ".repeat((width + 2).saturating_sub(cell.chars().count()))
            })
            .collect();
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Joins arguments into one line, quoted for a shell.
pub fn shell_quoted(argv: &[OsString]) -> String {
    let line = shlex::bytes::try_join(argv.iter().map(|it| it.as_bytes()));
    String::from_utf8_lossy(&line.unwrap_or_default()).into_owned()
}

/// What a program has written to a terminal, without control sequences and with plain newlines.
pub fn plain_text(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    console::strip_ansi_codes(&text).replace("\r\n", "\n").replace("\n\r", "\n")
}

/// Escapes U+007F to U+009F in JSON text. JSON allows these control characters unescaped, but a
/// terminal may obey them.
pub fn escape_json_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// `1 file`, `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `45 s`, `12 min`, `3 h 5 min`, `2 d 7 h`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..86_400 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// `a, b, c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// `a, b and c`.
pub fn enumerated(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, first @ [_, ..])) => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}

/// Like [`listed`], but names at most three items: `a, b, c and 61 more`.
pub fn listed_briefly(items: &[impl Display]) -> String {
    match items.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", listed(first), rest.len()),
        _ => listed(items),
    }
}
