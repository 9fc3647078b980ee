//! Adds a hint to an error that a common mistake in the command line has caused.

use std::env;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::{Error, Kind};

/// Adds a hint if an option is cuda-gdb's or compute-sanitizer's own, such as `-ex` for `--ex`.
pub fn add_to_usage_error(mut error: clap::Error) -> clap::Error {
    let unknown = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let Some(unknown) = unknown.filter(|_| error.kind() == ErrorKind::UnknownArgument) else {
        return error;
    };
    let tips = [
        ("-ex", "write --ex"),
        ("-batch", "write --batch"),
        ("-tui", "write --tui"),
        ("--args", "leave out --args: everything after the program is passed to it"),
        ("--leak-check", "write --leaks, with no value"),
    ];
    let is_given = |option: &str| env::args_os().any(|it| it == option) || unknown == option;
    let tip = tips.into_iter().find(|(option, _)| is_given(option)).map(|(_, tip)| tip.to_owned());
    let passed_on = || match env::args_os().nth(1)?.to_str()? {
        _ if !unknown.starts_with("--") || error.get(ContextKind::SuggestedArg).is_some() => None,
        "check" => Some(format!("if it is compute-sanitizer's, write --sanitizer-arg={unknown}")),
        "debug" | "attach" | "core" => {
            Some(format!("if it is cuda-gdb's, write --gdb-arg={unknown}"))
        }
        _ => None,
    };
    // clap's own tip, to put `--` first, would make the option the program's name.
    match tip.or_else(passed_on) {
        Some(tip) => {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]))
        }
        None => error.remove(ContextKind::Suggested),
    };
    error
}

/// Adds a hint for `--wait 10m` without its `=`, and for an option that was put after the program.
///
/// `command` is the user's program and its arguments.
pub fn add_to_error(mut error: Error, command: &[OsString]) -> Error {
    let before_command = env::args_os().rev().nth(command.len());
    let before_command = before_command.filter(|it| it == "--wait" || it == "--dump");
    if let (Some(option), Some(value), Kind::NotFound) =
        (before_command, command.first(), error.kind)
    {
        let (option, value) = (option.display(), value.display());
        error.hints.insert(0, format!("if that was meant for {option}, write {option}={value}"));
    }
    let is_misplaced = |option: &&str| command.iter().skip(1).any(|argument| argument == *option);
    let misplaced = suggested_options(&error).find(is_misplaced).map(|option| {
        format!("put {option} before the program: everything after the program is passed to it")
    });
    error.hints(misplaced)
}

/// The options that an error's hints tell the user to type.
pub fn suggested_options(error: &Error) -> impl Iterator<Item = &str> {
    error.hints.iter().flat_map(|hint| hint.split(' ')).filter(|word| word.starts_with("--"))
}
