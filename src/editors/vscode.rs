//! Adds a launch configuration for NVIDIA's Nsight extension to a VS Code project.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};

use crate::error::{Context, Error, Result};

const NAME: &str = "CUDA: debug in a box";
pub const EXTENSION: &str = "nvidia.nsight-vscode-edition";

/// The keys and values of the configuration, in the order in which they are written.
pub fn configuration(debugger: &str) -> [(&'static str, &str); 6] {
    [
        ("name", NAME),
        ("type", "cuda-gdb"),
        ("request", "launch"),
        // If `app.cu` is open in the editor, this is `app`.
        ("program", "${fileDirname}/${fileBasenameNoExtension}"),
        ("cwd", "${workspaceFolder}"),
        ("debuggerPath", debugger),
    ]
}

/// Returns the path of `launch.json`, or `None` if that file already has the configuration.
pub fn add_configuration(project: &Path, shim: &Path) -> Result<Option<PathBuf>> {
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
    let new = with_configuration(&old, &shim.display().to_string()).map_err(|why| {
        Error::new(failure)
            .cause(why)
            .hint("open it in VS Code, which marks the error, and correct it")
    })?;
    new.map(|text| crate::sys::fs::replace(&path, text.as_bytes(), 0o644).map(|()| path))
        .transpose()
}

/// Returns the new text, or `None` if no change is needed. Comments, order and line endings are
/// preserved.
fn with_configuration(old: &str, debugger: &str) -> Result<Option<String>, String> {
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
    if list.elements().iter().filter_map(name_of).any(|name| name == NAME) {
        return Ok(None);
    }
    list.append(CstInputValue::Object(
        configuration(debugger).map(|(key, value)| (key.into(), value.into())).into(),
    ));
    // Put back the byte order mark, if there was one.
    Ok(Some(format!("{}{root}", &old[..old.len() - text.len()])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_keep_their_text_and_get_the_configuration_once() {
        let sample = "{\n  // why\n  \"configurations\": [{\"name\": \"a\"}, /* b */],\n}";
        assert!(with_configuration(sample, "/shim").unwrap().is_some());
        crate::fuzz::text(&[sample], |old| {
            if let Ok(Some(new)) = with_configuration(old, "/shim") {
                assert_eq!(with_configuration(&new, "/shim"), Ok(None));
                let mut rest = new.chars();
                let mut words = old.chars().filter(|it| it.is_alphanumeric());
                assert!(words.all(|old| rest.any(|new| new == old)), "text was lost: {new}");
            }
        });
    }
}
