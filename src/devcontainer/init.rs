//! `cudabox init devcontainer`: writes a new devcontainer, or converts the one that a project has.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use similar::TextDiff;

use super::convert::{Conversion, convert};
use super::files::{self, DIRECTORY, GENERATED, PREPARE_VERB};
use crate::config::Reference;
use crate::editors::jsonc;
use crate::error::{Context, Error, Result};
use crate::sys::fs::{entries, replace};
use crate::ui::{self, Ui};

const DEFINITION: &str = "devcontainer.json";
const DEFAULT_BASE: &str = "buildpack-deps:bookworm";
const COPY_EXTENSION: &str = "before-cudabox";

/// A file's path in the project, and its new text.
type NewFile = (PathBuf, String);

/// Returns the paths of the files that it has written.
pub fn init(project: &Path, file: Option<&Path>, base: Option<&Reference>) -> Result<Vec<PathBuf>> {
    let read = |path: &Path| {
        let text = fs::read_to_string(project.join(path));
        text.context(format!("cannot read {}", path.display()))
            .map_err(|error| error.hint("it must be a UTF-8 file that you can read"))
    };
    let (mut new_files, mut changed) = (Vec::new(), None);
    match find(project, file)? {
        None => {
            new_files.extend(files::fresh(&base.map_or(DEFAULT_BASE.into(), Reference::to_string))?)
        }
        Some(file) => {
            let old = read(&file)?;
            let start = jsonc::parse(&old).map(|it| it["initializeCommand"].to_string());
            if start.is_ok_and(|command| command.contains(PREPARE_VERB)) {
                Ui::Normal.note(format!("{} already uses cudabox", file.display()));
            } else if base.is_some() {
                return Err(Error::new(format!("{} already names an image", file.display()))
                    .hint("leave out --base to convert it"));
            } else {
                let Conversion { definition, compose, dropped } = convert(project, &file, &old)?;
                new_files.push((file.with_added_extension(COPY_EXTENSION), old.clone()));
                new_files.extend(compose.map(|(name, it)| (Path::new(DIRECTORY).join(name), it)));
                changed = Some((file, old, definition, dropped));
            }
        }
    }
    new_files.retain(|(path, text)| read(path).ok().as_ref() != Some(text));
    if let Some((path, _)) =
        new_files.iter().find(|it| project.join(&it.0).symlink_metadata().is_ok())
    {
        return Err(Error::new(format!("{} exists, so nothing was written", path.display()))
            .hint("move it away, and try again"));
    }
    new_files.extend(with_generated_ignored(project));
    // The definition comes last, so that it never names a file that could not be written.
    new_files.extend(changed.iter().map(|(file, _, new, _)| (file.clone(), new.clone())));
    // The new files have the old one's settings, which may include secrets.
    let old_state = changed.as_ref().and_then(|(file, ..)| project.join(file).metadata().ok());
    let mode = old_state.map_or(0o644, |state| state.mode() & 0o666);
    for (path, text) in &new_files {
        replace(&project.join(path), text.as_bytes(), mode)?;
    }
    if let Some((file, old, new, dropped)) = changed {
        let name = file.display().to_string();
        let difference =
            TextDiff::from_lines(&old, &new).unified_diff().header(&name, &name).to_string();
        ui::report(difference.replace('\t', "    ").lines())?;
        dropped.iter().for_each(|setting| Ui::Normal.notice(format!("left out: {setting}")));
    }
    Ok(new_files.into_iter().map(|(path, _)| project.join(path)).collect())
}

/// The project's `devcontainer.json`, relative to the project.
fn find(project: &Path, chosen: Option<&Path>) -> Result<Option<PathBuf>> {
    let usual = [project.join(DIRECTORY).join(DEFINITION), project.join(".devcontainer.json")];
    let variants = entries(project.join(DIRECTORY)).into_iter().map(|it| it.join(DEFINITION));
    let mut all = Vec::from_iter(usual.into_iter().chain(variants).filter(|it| it.exists()));
    let relative = |path: &PathBuf| path.strip_prefix(project).unwrap_or(path).to_owned();
    let names = Vec::from_iter(all.iter().map(|it| relative(it).display().to_string()));
    all.retain(|it| {
        chosen.is_none_or(|chosen| it.canonicalize().ok() == chosen.canonicalize().ok())
    });
    let problem = match (&all[..], chosen) {
        ([only], _) => return Ok(Some(relative(only))),
        ([], None) => return Ok(None),
        ([], Some(chosen)) => {
            format!("{} is not a devcontainer of this directory", chosen.display())
        }
        _ => "this project has several devcontainers".into(),
    };
    Err(Error::new(problem)
        .causes(names)
        .hint("in the project's top directory, name one: `cudabox init devcontainer FILE`"))
}

fn with_generated_ignored(project: &Path) -> Option<NewFile> {
    let path = Path::new(DIRECTORY).join(".gitignore");
    let old = match project.join(&path) {
        file if file.symlink_metadata().is_ok() => fs::read_to_string(file).ok()?,
        _ => String::new(),
    };
    let separator = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
    (!old.lines().any(|line| line == GENERATED))
        .then(|| (path, format!("{old}{separator}{GENERATED}\n")))
}
