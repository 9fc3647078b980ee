//! Edits a JSON file that has comments, without losing any of its text.

use std::ops::Range;

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast, parse_to_serde_value};
use serde_json::Value;

const NOT_AN_OBJECT: &str = "it does not contain a JSON object";

/// Keys are named by their paths from the top, such as `remoteEnv/PATH`.
#[derive(Default)]
pub struct Edits {
    removed: Vec<String>,
    added: Vec<(String, Value)>,
}

pub fn parse(text: &str) -> Result<Value, String> {
    let value = parse_to_serde_value(text.trim_start_matches('\u{feff}'), &ParseOptions::default());
    Some(value.map_err(|it| it.to_string())?).filter(Value::is_object).ok_or(NOT_AN_OBJECT.into())
}

impl Edits {
    /// Turns the key into a comment, if it exists.
    pub fn remove(&mut self, path: &str) {
        self.removed.push(path.into());
    }

    pub fn replace(&mut self, path: &str, value: Value) {
        self.remove(path);
        self.add(path, value);
    }

    /// Adds a key that does not exist, or an item to a key that is a list.
    pub fn add(&mut self, path: &str, value: Value) {
        self.added.push((path.into(), value));
    }

    pub fn apply(&self, old: &str) -> Result<String, String> {
        let text = old.trim_start_matches('\u{feff}');
        let root = CstRootNode::parse(&self.with_comments(text)?, &ParseOptions::default());
        let root = root.map_err(|error| error.to_string())?;
        for (path, value) in &self.added {
            let mut keys = Vec::from_iter(path.split('/'));
            let key = keys.pop().unwrap_or_default();
            let top = root.object_value().ok_or(NOT_AN_OBJECT)?;
            let parent = keys.iter().try_fold(top, |it, key| it.object_value_or_create(key));
            let parent = parent.ok_or(format!("{} is not an object", keys.join(".")))?;
            match (parent.array_value(key), value) {
                (Some(list), Value::Array(items)) => {
                    items.iter().for_each(|item| drop(list.append(to_node(item))));
                }
                _ => drop(parent.append(key, to_node(value))),
            }
        }
        Ok(format!("{}{root}", &old[..old.len() - text.len()]))
    }

    fn with_comments(&self, text: &str) -> Result<String, String> {
        let collect = CollectOptions { tokens: true, ..CollectOptions::default() };
        let parsed = parse_to_ast(text, &collect, &ParseOptions::default());
        let parsed = parsed.map_err(|error| error.to_string())?;
        let top = parsed.value.as_ref().and_then(ast::Value::as_object).ok_or(NOT_AN_OBJECT)?;
        let mut ranges = Vec::from_iter(self.removed.iter().flat_map(|path| ranges_of(top, path)));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| later.start < earlier.end);

        let (mut text, tokens) = (text.to_owned(), parsed.tokens.unwrap_or_default());
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        for Range { start, mut end } in ranges.into_iter().rev() {
            let next = tokens.iter().find(|it| it.range.start >= end);
            end = next.filter(|it| it.token.as_str() == ",").map_or(end, |comma| comma.range.end);
            let before = text[..start].rsplit('\n').next().unwrap_or_default();
            let indent = &before[..before.len() - before.trim_start().len()];
            let lines = text[start..end].lines().map(|it| it.strip_prefix(indent).unwrap_or(it));
            let separator = format!("{newline}{indent}");
            let mut comment = Vec::from_iter(lines.map(|it| format!("// {it}"))).join(&separator);
            let after = text[end..].lines().next().unwrap_or_default().trim();
            if !after.is_empty() && !after.starts_with("//") {
                comment += &separator;
            }
            text.replace_range(start..end, &comment);
        }
        Ok(text)
    }
}

pub(super) fn to_node(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(it) => (*it).into(),
        Value::Number(it) => CstInputValue::Number(it.to_string()),
        Value::String(it) => it.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_node).collect()),
        Value::Object(it) => {
            CstInputValue::Object(it.iter().map(|(key, it)| (key.clone(), to_node(it))).collect())
        }
    }
}

/// A key may appear more than once.
fn ranges_of(object: &ast::Object, path: &str) -> Vec<Range<usize>> {
    let (key, rest) = path.split_once('/').map_or((path, None), |(key, rest)| (key, Some(rest)));
    let found = object.properties.iter().filter(|it| it.name.as_str() == key);
    let ranges = found.flat_map(|it| match rest {
        None => Vec::from_iter(Some(it.range().start..it.range().end)),
        Some(rest) => it.value.as_object().map(|it| ranges_of(it, rest)).unwrap_or_default(),
    });
    ranges.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mutations_keep_their_text_and_get_the_edits() {
        let sample =
            "{\n  // why\n  \"a\": [1, // one\n    2], \"b\": {\"c\": 3 /* c */, \"d\": 4},\r\n}";
        let mut edits = Edits::default();
        edits.replace("a", json!(5));
        edits.remove("b/c");
        assert_eq!(parse(&edits.apply(sample).unwrap()).unwrap(), json!({"b": {"d": 4}, "a": 5}));
        crate::fuzz::text(&[sample], |old| {
            if let Ok(new) = parse(old).and_then(|_| edits.apply(old)) {
                assert_eq!(parse(&new).unwrap()["a"], 5, "{new}");
                let mut rest = new.chars();
                let mut words = old.chars().filter(|it| it.is_alphanumeric());
                assert!(words.all(|old| rest.any(|new| new == old)), "text was lost: {new}");
            }
        });
    }
}
