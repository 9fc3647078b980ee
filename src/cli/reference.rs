//! Generates the two reference pages. `UPDATE_DOCS=1 cargo test --lib reference` rewrites them.

use std::fs;
use std::path::Path;

use clap::{Command, CommandFactory};

use super::Cli;

fn check(page: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page);
    let text = format!("<!-- Generated: see src/cli/reference.rs. -->\n{text}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "{page} is out of date");
}

/// A table of a verb's arguments. If `of_the_box` is true, it has only the options of a box.
/// Otherwise it has only the other arguments.
fn table(verb: &Command, of_the_box: bool) -> String {
    let shown = verb.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help");
    let rows = shown.filter(|it| it.get_help_heading().is_some() == of_the_box).map(|argument| {
        let values = argument.get_possible_values();
        let values = values.iter().map(|value| format!(" `{}`", value.get_name()));
        let values = String::from_iter(values.filter(|_| argument.get_action().takes_values()));
        let default =
            argument.get_default_values().iter().filter(|_| argument.get_action().takes_values());
        let default =
            String::from_iter(default.map(|value| format!(" [default: {}]", value.display())));
        let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
        let colon = if values.is_empty() || help.is_empty() { "" } else { ":" };
        format!(
            "| `{}` | {help}{default}{colon}{values} |\n",
            argument.to_string().replace('|', "\\|")
        )
    });
    let rows: String = rows.collect();
    if rows.is_empty() { rows } else { format!("\n| argument | meaning |\n| --- | --- |\n{rows}") }
}

fn sections(parent: &Command) -> String {
    let verbs = parent.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    let section = |verb: &Command| {
        if verb.has_subcommands() {
            return sections(verb);
        }
        let more =
            if table(verb, true).is_empty() { "" } else { " It takes the options of a box." };
        let (name, about) = (verb.get_bin_name().unwrap(), verb.get_about().unwrap());
        format!("\n## `{name}`\n\n{about}.{more}\n{}", table(verb, false))
    };
    verbs.map(section).collect()
}

#[test]
fn the_command_line_is_documented() {
    let mut cli = Cli::command();
    cli.build();
    let options = table(cli.find_subcommand("run").unwrap(), true);
    check("cli.md", &format!("# Commands\n{}\n## The options of a box\n{options}", sections(&cli)));
}

#[test]
fn the_keys_are_documented() {
    let (_, source) =
        include_str!("../config/schema.rs").split_once("pub struct File {\n").unwrap();
    let lines: Vec<_> = source.lines().take_while(|line| *line != "}").map(str::trim).collect();
    let rows = lines.chunks(2).map(|pair| {
        let (meaning, (key, _)) =
            (pair[0].strip_prefix("/// ").unwrap(), pair[1].split_once(':').unwrap());
        format!("| `{key}` | {meaning} |\n")
    });
    let heading = "# Configuration keys\n\n| key | value |\n| --- | --- |\n";
    check("configuration-keys.md", &(heading.to_owned() + &String::from_iter(rows)));
}

#[test]
fn each_verb_has_examples_that_parse() {
    let mut cli = Cli::command();
    cli.build();
    for verb in cli.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help") {
        let help =
            verb.get_after_help().unwrap_or_else(|| panic!("{verb} has no example")).to_string();
        for example in help.lines().skip(1) {
            let parsed = Cli::command().try_get_matches_from(shlex::split(example).unwrap());
            assert_eq!(parsed.unwrap().subcommand_name(), Some(verb.get_name()));
        }
    }
}
