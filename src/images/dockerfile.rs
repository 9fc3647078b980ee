//! Finds the inputs of a Dockerfile: its base images, and the files that it copies.

use crate::config::Reference;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    pub bases: Vec<Reference>,
    /// Patterns, relative to the Dockerfile's directory. A source that contains a variable becomes
    /// `.`, since the variable could name any file.
    pub sources: Vec<String>,
}

pub fn inputs(text: &str) -> Inputs {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let mut inputs = Inputs::default();
    for instruction in lines.join("\n").replace("\\\n", " ").lines() {
        let mut words = instruction.split_whitespace().peekable();
        let keyword = words.next().unwrap_or_default().to_uppercase();
        let flags: Vec<_> =
            std::iter::from_fn(|| words.next_if(|it| it.starts_with("--"))).collect();
        let stage = flags.iter().find_map(|flag| flag.strip_prefix("--from="));
        match (keyword.as_str(), stage) {
            ("FROM", _) => inputs.bases.extend(words.next().and_then(|it| it.parse().ok())),
            ("COPY", Some(stage)) => inputs.bases.extend(stage.parse().ok()),
            ("COPY" | "ADD", None) => {
                let list = instruction
                    .find('[')
                    .and_then(|at| serde_json::from_str(&instruction[at..]).ok());
                let unquoted = |word: &str| word.trim_matches(['"', '\'']).to_owned();
                let mut paths: Vec<String> = list.unwrap_or_else(|| words.map(unquoted).collect());
                // The last path is the destination.
                paths.pop();
                paths.retain(|path| !path.contains("://"));
                inputs.sources.extend(
                    paths.into_iter().map(|it| if it.contains('$') { ".".into() } else { it }),
                );
            }
            _ => {}
        }
    }
    inputs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_inputs_in_every_syntax() {
        let text = "\u{feff}from --platform=linux/amd64 base:1 AS a\r\n# COPY no /\r\n\
                    COPY --chown=1 one \\\r\n  # why\r\n\r\n  two/*.txt /to/\r\nadd [\"a b\", \"/c\"]\r\n\
                    COPY --from=tools /x /y\r\nADD https://example.invalid/z /z\r\nCOPY $DIR /d";
        let Inputs { bases, sources } = inputs(text);
        assert_eq!(crate::text::listed(bases), "base:1, tools");
        assert_eq!(sources, ["one", "two/*.txt", "a b", "."]);
    }

    #[test]
    fn comments_and_line_endings_do_not_change_the_inputs_of_mutations() {
        let sample = "FROM a AS b\nCOPY --from=b a \\\n b\nADD [\"a\", \"b\"]\nCOPY $A \\\n b c";
        crate::fuzz::text(&[sample], |text| {
            let commented = text.replace('\n', " \r\n  # COPY x y \\\r\n\r\n");
            assert_eq!(inputs(&commented), inputs(text));
        });
    }
}
