//! Adds debug configurations for NVIDIA's Nsight extension to a VS Code project.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use serde_json::{Value, json};

use crate::error::{Context, Error, Result};

pub const EXTENSION: &str = "nvidia.nsight-vscode-edition";
pub const SELECTED_PYTHON: &str = "${command:python.interpreterPath}";
pub const PYTHON_ON_PATH: &str = "python3";

pub fn configurations(debugger: &str, python: &str) -> [Value; 3] {
    [
        json!({
            "name": "CUDA: debug in a box",
            "type": "cuda-gdb",
            "request": "launch",
            // If `app.cu` is open in the editor, this is `app`.
            "program": "${fileDirname}/${fileBasenameNoExtension}",
            "cwd": "${workspaceFolder}",
            "debuggerPath": debugger,
        }),
        json!({
            "name": "CUDA: debug this Python file in a box",
            "type": "cuda-gdb",
            "request": "launch",
            "program": python,
            // Nsight hands this text to a shell.
            "args": "\"${file}\"",
            "cwd": "${workspaceFolder}",
            "debuggerPath": debugger,
        }),
        json!({
            "name": "CUDA: attach",
            "type": "cuda-gdb",
            "request": "attach",
            "processId": "${command:cuda.pickProcess}",
            "debuggerPath": debugger,
        }),
    ]
}

/// Returns the path of `launch.json`, or `None` if that file already has the configurations.
pub fn add_configurations(project: &Path, shim: &Path, python: &str) -> Result<Option<PathBuf>> {
    let path = project.join(".vscode/launch.json");
    let failure = format!("cannot add to {}", path.display());
    if path.exists() && !path.is_file() {
        return Err(Error::new(failure).cause("it is not a regular file").hint("remove it"));
    }
    let old = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read
            .context(&failure)
            .map_err(|error| error.hint("it must be a UTF-8 file that you can read"))?,
    };
    // With a variable for the home directory, a committed file also works for other users.
    let shim = match dirs::home_dir().and_then(|home| shim.strip_prefix(home).ok()) {
        Some(rest) => Path::new("${userHome}").join(rest),
        None => shim.to_owned(),
    };
    let new = with_configurations(&old, &configurations(&shim.display().to_string(), python))
        .map_err(|why| {
            Error::new(failure)
                .cause(why)
                .hint("open it in VS Code, which marks the error, and correct it")
        })?;
    new.map(|text| crate::sys::fs::replace(&path, text.as_bytes(), 0o644).map(|()| path))
        .transpose()
}

/// Returns the new text, or `None` if no change is needed. Comments, order and line endings are
/// preserved.
fn with_configurations(old: &str, wanted: &[Value]) -> Result<Option<String>, String> {
    let text = old.trim_start_matches('\u{feff}');
    let root =
        CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| error.to_string())?;
    let top = root.object_value_or_create().ok_or("it does not contain a JSON object")?;
    if top.properties().is_empty() {
        top.append("version", "0.2.0".into());
    }
    let list =
        top.array_value_or_create("configurations").ok_or("\"configurations\" is not a list")?;
    let name_of = |entry: &jsonc_parser::cst::CstNode| {
        entry.as_object()?.get("name")?.value()?.as_string_lit()?.decoded_value().ok()
    };
    let names = Vec::from_iter(list.elements().iter().filter_map(name_of));
    let missing =
        Vec::from_iter(wanted.iter().filter(|it| !names.iter().any(|name| it["name"] == *name)));
    if missing.is_empty() {
        return Ok(None);
    }
    missing.into_iter().for_each(|it| drop(list.append(super::jsonc::to_node(it))));
    // Put back the byte order mark, if there was one.
    Ok(Some(format!("{}{root}", &old[..old.len() - text.len()])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_keep_their_text_and_get_the_configuration_once() {
        let sample = "{\n  // why\n  \"configurations\": [{\"name\": \"a\"}, /* b */],\n}";
        let wanted = configurations("/shim", PYTHON_ON_PATH);
        assert!(with_configurations(sample, &wanted).unwrap().is_some());
        crate::fuzz::text(&[sample], |old| {
            if let Ok(Some(new)) = with_configurations(old, &wanted) {
                assert_eq!(with_configurations(&new, &wanted), Ok(None));
                let mut rest = new.chars();
                let mut words = old.chars().filter(|it| it.is_alphanumeric());
                assert!(words.all(|old| rest.any(|new| new == old)), "text was lost: {new}");
            }
        });
    }
}
