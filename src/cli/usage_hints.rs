//! Points out the usual slips in a command line, where they have led to an error.

use std::env;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::{Error, Kind};

/// gdb's own spellings.
pub(super) fn explain_usage(mut error: clap::Error) -> clap::Error {
    let tips = [
        ("-ex", "write --ex"),
        ("-batch", "write --batch"),
        ("-tui", "write --tui"),
        ("--args", "leave out --args: all that follows the program is its own"),
    ];
    let tip = tips.into_iter().find(|(word, _)| env::args_os().any(|it| it == *word));
    if let Some((_, tip)) = tip.filter(|_| error.kind() == ErrorKind::UnknownArgument) {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// `command` is the program and its arguments.
pub fn explain(mut error: Error, command: &[OsString]) -> Error {
    let before =
        env::args_os().rev().nth(command.len()).filter(|word| word == "--wait" || word == "--dump");
    if let (Some(option), Some(value), Kind::NotFound) = (before, command.first(), error.kind) {
        let option = option.display();
        error.hints.insert(
            0,
            format!("if that was meant for {option}, write {option}={}", value.display()),
        );
    }
    let options = command
        .iter()
        .skip(1)
        .filter_map(|word| word.to_str())
        .filter(|word| word.starts_with("--"));
    let mut hinted = options
        .filter(|option| error.hints.iter().any(|hint| hint.split(' ').any(|it| it == *option)));
    match hinted.next() {
        Some(option) => {
            error.hint(format!("put {option} before the program: what follows it is its own"))
        }
        None => error,
    }
}
