//! Where the editor would mount a project in a devcontainer that does not use Compose.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sys::fs::file_name;

pub const PROJECT_VARIABLE: &str = "${localWorkspaceFolder}";
const NAME_VARIABLE: &str = "${localWorkspaceFolderBasename}";

/// The values of `workspaceFolder` and `workspaceMount`, which may have variables.
pub struct Workspace {
    pub folder: String,
    pub mount: String,
}

impl Workspace {
    /// By default the editor mounts the whole Git repository that the project is in.
    pub fn of(definition: &Value, project: &Path) -> Self {
        let root = project.ancestors().find(|it| it.join(".git").exists()).unwrap_or(project);
        let inside = project.strip_prefix(root).unwrap_or(Path::new(""));
        let name = if root == project { NAME_VARIABLE.into() } else { file_name(root) };
        let target = Path::new("/workspaces").join(name);
        let source = PROJECT_VARIABLE.to_owned() + &"/..".repeat(inside.iter().count());
        let folder = PathBuf::from_iter(target.iter().chain(inside));
        let given = |key: &str| definition[key].as_str().map(Into::into);
        Self {
            folder: given("workspaceFolder").unwrap_or(folder.display().to_string()),
            mount: given("workspaceMount")
                .unwrap_or(format!("source={source},target={},type=bind", target.display())),
        }
    }

    /// Writes out the project's name, so that a clone in another directory gets the same paths.
    pub fn with_name(&self, name: &str) -> Self {
        let [folder, mount] = [&self.folder, &self.mount].map(|it| it.replace(NAME_VARIABLE, name));
        Self { folder, mount }
    }
}
