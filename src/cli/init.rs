//! `cudabox init`: sets up an editor or a devcontainer to use cudabox.

use std::path::PathBuf;

use clap::Subcommand;

use crate::config::{Files, Reference};
use crate::devcontainer;
use crate::editors::{shim, vscode};
use crate::error::Result;
use crate::probe::user;
use crate::ui::Ui;

#[derive(Debug, Subcommand)]
pub enum Integration {
    /// Write the shim: a script named cuda-gdb that opens a box, for editors to run
    Shim {
        /// Where to write it [default: ~/.local/share/cudabox/bin]
        #[arg(long, value_name = "D")]
        dir: Option<PathBuf>,
    },
    /// Write the shim, and add configurations to .vscode/launch.json
    Vscode,
    /// Write a .devcontainer that picks a GPU at each start, or convert the project's own
    Devcontainer {
        /// Which devcontainer.json to convert, if the project has several
        file: Option<PathBuf>,
        /// The image of a new devcontainer [default: buildpack-deps:bookworm]
        #[arg(long, value_name = "IMAGE")]
        base: Option<Reference>,
    },
}

pub fn main(integration: &Integration, files: Result<Files>) -> Result<()> {
    let cwd = user::working_directory()?;
    let (written, next_step) = match integration {
        Integration::Shim { dir } => {
            let shim = shim::write(dir.as_ref().map(|dir| cwd.join(dir).components().collect()))?;
            (vec![shim], "give that path to your editor as its debugger")
        }
        Integration::Vscode => {
            let shim = shim::write(None)?;
            let has_image = files.is_ok_and(|files| files.settings.has_image());
            let python = if has_image { vscode::PYTHON_ON_PATH } else { vscode::SELECTED_PYTHON };
            let launch = vscode::add_configurations(&cwd, &shim, python)?;
            (
                [shim].into_iter().chain(launch).collect(),
                "install NVIDIA's Nsight extension, set \"program\" in launch.json, and press F5",
            )
        }
        Integration::Devcontainer { file, base } => (
            devcontainer::init(&cwd, file.as_deref(), base.as_ref())?,
            "commit these, unless they have secrets; then reopen the folder in a container, or run `devcontainer up`",
        ),
    };
    written.iter().for_each(|path| Ui::Normal.note(format!("wrote {}", path.display())));
    Ui::Normal.note(next_step);
    Ok(())
}
