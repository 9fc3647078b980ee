//! A project's own image. Its context is only what its Dockerfile copies, so that an edit
//! elsewhere in the project costs no build, and no unrelated file reaches the engine.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::dockerfile;
use crate::error::{Context, Error, Result};
use crate::host::file_name;
use crate::runtime::{OWN_IMAGES, Recipe};

pub struct Project {
    pub recipe: Recipe,
    context: PathBuf,
    /// Relative to the context.
    files: Vec<PathBuf>,
}

impl Project {
    pub fn read(path: &Path) -> Result<Self> {
        let failure = format!("cannot read {}", path.display());
        if !path.is_file() {
            return Err(Error::new(failure)
                .cause("there is no such file")
                .hint("give `build:` a Dockerfile's path"));
        }
        let path = path.canonicalize().context(&failure)?;
        let text = fs::read_to_string(&path)
            .context(&failure)
            .map_err(|it| it.hint("save it as UTF-8"))?;
        let (context, dockerfile) = (path.parent().unwrap_or(&path).to_owned(), file_name(&path));
        let inputs = dockerfile::inputs(&text);

        let failure = format!("cannot read the build's files in {}", context.display());
        let mut files = copied(&context, &inputs.sources).context(&failure)?;
        files.retain(|file| file != Path::new(&dockerfile));
        files.push(dockerfile.clone().into());
        let hash = hash(&context, &files).context(failure)?;
        let name = format!("{OWN_IMAGES}-project:{hash}");
        let recipe = Recipe { name, dockerfile, arguments: HashMap::new(), bases: inputs.bases };
        Ok(Self { recipe, context, files })
    }

    pub fn pack(&self, archive: &mut tar::Builder<File>) -> io::Result<()> {
        self.files
            .iter()
            .try_for_each(|file| archive.append_path_with_name(self.context.join(file), file))
    }
}

fn copied(context: &Path, sources: &[String]) -> io::Result<Vec<PathBuf>> {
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

fn hash(context: &Path, files: &[PathBuf]) -> io::Result<String> {
    let mut digest = Sha256::new();
    for name in files {
        let path = context.join(name);
        let file = path.symlink_metadata()?;
        let size = if file.is_file() { file.len() } else { 0 };
        digest.update(format!("{name:?} {:o} {size}", file.mode() & 0o170_100));
        if file.is_symlink() {
            digest.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else if file.is_file() {
            let mut content = BufReader::new(File::open(path)?);
            while let chunk @ [_, ..] = content.fill_buf()? {
                digest.update(chunk);
                let length = chunk.len();
                content.consume(length);
            }
        }
    }
    Ok(hex::encode(&digest.finalize()[..6]))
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
