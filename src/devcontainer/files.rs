//! The files of a `.devcontainer`.
//!
//! `devcontainer.json` cannot choose devices at start-up, but its `initializeCommand` runs before
//! the Compose files are read. So everything that depends on the machine goes into a second
//! Compose file, which that command writes and Git ignores.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::config::Reference;
use crate::editors::vscode;
use crate::error::{Context, Error, Result};
use crate::protocol::inside;
use crate::sys::fs::replace;

const DIRECTORY: &str = ".devcontainer";
const GENERATED: &str = "compose.generated.yaml";
const SERVICE: &str = "cudabox";

/// Writes the files that are to be committed, and returns their paths.
pub fn write(project: &Path, base: &Reference) -> Result<Vec<PathBuf>> {
    let files = files(base)?.map(|(name, text)| (project.join(DIRECTORY).join(name), text));
    let differs = |(path, text): &&(PathBuf, String)| {
        path.symlink_metadata().is_ok() && fs::read_to_string(path).ok().as_ref() != Some(text)
    };
    let mut conflicts: Vec<_> =
        files.iter().filter(differs).map(|(path, _)| path.clone()).collect();
    conflicts.extend(Some(project.join(".devcontainer.json")).filter(|path| path.exists()));
    if conflicts.is_empty() {
        files.iter().try_for_each(|(path, text)| replace(path, text.as_bytes(), 0o644))?;
        return Ok(files.map(|(path, _)| path).into());
    }
    let mut error = Error::new("this project has a devcontainer already, so nothing was written")
        .causes(conflicts.iter().map(|path| format!("{} exists", path.display())));
    for (path, text) in
        files.iter().filter(|(path, text)| fs::read_to_string(path).ok().as_ref() != Some(text))
    {
        error = error.hint(format!("add this to {}:", path.display())).verbatim(text.lines());
    }
    Err(error)
}

fn files(base: &Reference) -> Result<[(&'static str, String); 3]> {
    let (bin, driver) = (format!("{}/bin", inside::ROOT), inside::DRIVER);
    let debugger = format!("{bin}/cuda-gdb");
    let launch =
        vscode::configuration(&debugger).map(|(key, value)| (key.to_owned(), value.into()));
    let definition = json!({
        "initializeCommand": ["cudabox", "prepare-devcontainer", "${localWorkspaceFolder}"],
        "dockerComposeFile": ["compose.yaml", GENERATED],
        "service": SERVICE,
        "workspaceFolder": "${localWorkspaceFolder}",
        "updateRemoteUserUID": false,
        "remoteEnv": {
            "PATH": format!("{bin}:${{containerEnv:PATH:/usr/bin}}"),
            "LD_LIBRARY_PATH": format!("{driver}:${{containerEnv:LD_LIBRARY_PATH:{driver}}}"),
        },
        "customizations": {"vscode": {
            "extensions": [vscode::EXTENSION],
            "settings": {"launch": {"version": "0.2.0", "configurations": [Map::from_iter(launch)]}},
        }},
    });
    let definition = serde_json::to_string_pretty(&definition).context("cannot write JSON")?;
    let compose = format!(
        "# At each start, cudabox adds the GPU, the driver, the debugger and you in {GENERATED}.\n\
         services:\n  {SERVICE}:\n    image: \"{base}\"\n"
    );
    Ok([
        ("devcontainer.json", definition + "\n"),
        ("compose.yaml", compose),
        (".gitignore", format!("{GENERATED}\n")),
    ])
}

/// The generated file's text. Each `$` is doubled, so that Compose does not read a variable.
pub fn generated(project_name: &str, service: &Value) -> Result<String> {
    let file = json!({"name": project_name, "services": {SERVICE: service}});
    let file = serde_json::to_string_pretty(&file).context("cannot write JSON")?;
    Ok(format!(
        "# Written by cudabox for this machine and this start.\n{}\n",
        file.replace('$', "$$")
    ))
}

pub fn install_generated(project: &Path, text: &str) -> Result<()> {
    let path = project.join(DIRECTORY).join(GENERATED);
    // The file is removed first, because a stranger's repository could have a symbolic link there.
    let _ = fs::remove_file(&path);
    replace(&path, text.as_bytes(), 0o600)
}

/// Fails unless `project` has a devcontainer.
pub fn check(project: &Path) -> Result<()> {
    project.join(DIRECTORY).is_dir().then_some(()).ok_or_else(|| {
        Error::new(format!("{} has no {DIRECTORY}", project.display()))
            .hint("run `cudabox init devcontainer`")
    })
}
