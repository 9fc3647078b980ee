//! Which files of a build's context its Dockerfile copies, less those that are ignored.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::WalkDir;

/// Relative to the context.
pub fn copied(context: &Path, sources: &[String]) -> io::Result<Vec<PathBuf>> {
    let ignores = context.join(".dockerignore");
    let ignores = if ignores.is_file() { fs::read_to_string(ignores)? } else { String::new() };
    let ignores: Vec<_> = ignores.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    let ignored = Patterns::new(
        ignores.into_iter().filter(|line| !line.is_empty() && !line.starts_with('#')),
    )?;
    let wanted = Patterns::new(sources.iter().map(String::as_str))?;
    // The part of each pattern that comes before any wildcard.
    let stems = sources.iter().map(|source| {
        let parts = source.split('/').filter(|part| !["", "."].contains(part));
        PathBuf::from_iter(parts.take_while(|part| !part.contains(['*', '?', '['])))
    });
    let stems: Vec<_> = stems.collect();

    let relative = |entry: &walkdir::DirEntry| {
        entry.path().strip_prefix(context).unwrap_or(entry.path()).to_owned()
    };
    let has = |set: &Patterns, entry: &walkdir::DirEntry| {
        set.has(&relative(entry), entry.file_type().is_dir())
    };
    let is_worth_entering = |entry: &walkdir::DirEntry| {
        let path = relative(entry);
        stems.iter().any(|stem| stem.starts_with(&path) || path.starts_with(stem))
            && (ignored.has_exceptions() || !has(&ignored, entry))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(context)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_worth_entering)
    {
        let entry = entry?;
        let kind = entry.file_type();
        // A source that is a link, or leads through one, may end at any file.
        let is_within_a_source =
            relative(&entry).parent().is_some_and(|it| it != Path::new("") && wanted.has(it, true));
        let is_on_the_way = stems.iter().any(|stem| stem.starts_with(relative(&entry)));
        let is_whole = sources.iter().any(|source| source == ".");
        if kind.is_symlink()
            && !is_whole
            && !is_within_a_source
            && (is_on_the_way || has(&wanted, &entry))
        {
            return copied(context, &[".".into()]);
        }
        if (kind.is_file() || kind.is_dir() || kind.is_symlink())
            && has(&wanted, &entry)
            && !has(&ignored, &entry)
        {
            files.push(relative(&entry));
        }
    }
    Ok(files)
}

/// Docker's patterns are Git's, but always start at the top, and the last that matches wins.
struct Patterns(Vec<(bool, Gitignore)>);

impl Patterns {
    fn new<'a>(lines: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let pattern = |line: &str| {
            let parts =
                line.trim_start_matches('!').split('/').filter(|part| !["", "."].contains(part));
            let path = Some(Vec::from_iter(parts).join("/")).filter(|path| !path.is_empty());
            // Git's patterns, as this library reads them, have alternatives. Docker's do not.
            let path = path.map(|path| path.replace('{', "\\{").replace('}', "\\}"));
            let mut builder = GitignoreBuilder::new("");
            builder.add_line(None, &format!("/{}", path.as_deref().unwrap_or("*")))?;
            builder.build().map(|matcher| (!line.starts_with('!'), matcher))
        };
        lines.map(pattern).collect::<Result<_, _>>().map(Self).map_err(io::Error::other)
    }

    fn has(&self, path: &Path, is_directory: bool) -> bool {
        let matches =
            |it: &Gitignore| it.matched_path_or_any_parents(path, is_directory).is_ignore();
        self.0.iter().rfind(|(_, matcher)| matches(matcher)).is_some_and(|&(includes, _)| includes)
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
            assert_eq!(patterns.has(path.as_ref(), false), is_ignored, "{path}");
        }
    }
}
