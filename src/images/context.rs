//! Lists the files that a Dockerfile copies, except those that `.dockerignore` excludes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::WalkDir;

/// `context` is the build context: the directory that the Dockerfile copies from. `sources` are the
/// patterns of `COPY` and `ADD`. The returned paths are relative to `context`.
pub fn copied_files(context: &Path, sources: &[String]) -> io::Result<Vec<PathBuf>> {
    let ignores = context.join(".dockerignore");
    let ignores = if ignores.is_file() { fs::read_to_string(ignores)? } else { String::new() };
    let ignores: Vec<_> = ignores.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    let ignored = Patterns::new(
        ignores.into_iter().filter(|line| !line.is_empty() && !line.starts_with('#')),
    )?;
    let wanted = Patterns::new(sources.iter().map(String::as_str))?;
    // The part of each pattern that comes before any wildcard.
    let fixed_parts = sources.iter().map(|source| {
        let parts = source.split('/').filter(|part| !["", "."].contains(part));
        PathBuf::from_iter(parts.take_while(|part| !part.contains(['*', '?', '['])))
    });
    let fixed_parts: Vec<_> = fixed_parts.collect();

    let relative = |entry: &walkdir::DirEntry| {
        entry.path().strip_prefix(context).unwrap_or(entry.path()).to_owned()
    };
    let matches = |set: &Patterns, entry: &walkdir::DirEntry| {
        set.matches(&relative(entry), entry.file_type().is_dir())
    };
    let may_be_needed = |entry: &walkdir::DirEntry| {
        let path = relative(entry);
        fixed_parts.iter().any(|part| part.starts_with(&path) || path.starts_with(part))
            && (ignored.has_exceptions() || !matches(&ignored, entry))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(context)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(may_be_needed)
    {
        let entry = entry?;
        let kind = entry.file_type();
        // If a source is a symbolic link or passes through one, it may refer to any file in the
        // context. Then the whole context is needed.
        let is_within_a_source = relative(&entry)
            .parent()
            .is_some_and(|it| it != Path::new("") && wanted.matches(it, true));
        let leads_to_a_source = fixed_parts.iter().any(|part| part.starts_with(relative(&entry)));
        let copies_everything = sources.iter().any(|source| source == ".");
        if kind.is_symlink()
            && !copies_everything
            && !is_within_a_source
            && (leads_to_a_source || matches(&wanted, &entry))
        {
            return copied_files(context, &[".".into()]);
        }
        if (kind.is_file() || kind.is_dir() || kind.is_symlink())
            && matches(&wanted, &entry)
            && !matches(&ignored, &entry)
        {
            files.push(relative(&entry));
        }
    }
    Ok(files)
}

/// Docker's patterns. They are like Git's, except that each starts at the top of the context. The
/// last pattern that matches decides. The `bool` is false for a pattern that starts with `!`.
struct Patterns(Vec<(bool, Gitignore)>);

impl Patterns {
    fn new<'a>(lines: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let pattern = |line: &str| {
            let parts =
                line.trim_start_matches('!').split('/').filter(|part| !["", "."].contains(part));
            let path = Some(Vec::from_iter(parts).join("/")).filter(|path| !path.is_empty());
            // This library reads `{a,b}` as alternatives, but Docker does not.
            let path = path.map(|path| path.replace('{', "\\{").replace('}', "\\}"));
            let mut builder = GitignoreBuilder::new("");
            builder.add_line(None, &format!("/{}", path.as_deref().unwrap_or("*")))?;
            builder.build().map(|matcher| (!line.starts_with('!'), matcher))
        };
        lines.map(pattern).collect::<Result<_, _>>().map(Self).map_err(io::Error::other)
    }

    fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let applies =
            |it: &Gitignore| it.matched_path_or_any_parents(path, is_directory).is_ignore();
        self.0.iter().rfind(|(_, matcher)| applies(matcher)).is_some_and(|&(includes, _)| includes)
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(includes, _)| !includes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pattern_that_matches_wins() {
        let patterns = Patterns::new(["*", "!**/*.json", "./secrets/"].into_iter()).unwrap();
        for (path, is_ignored) in
            [("a.txt", true), ("data/a.json", false), ("secrets/key.json", true)]
        {
            assert_eq!(patterns.matches(path.as_ref(), false), is_ignored, "{path}");
        }
    }
}
