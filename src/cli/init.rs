//! `cudabox init`: writes the files of an integration.

use crate::cli::Init;
use crate::devcontainer;
use crate::editors::{shim, vscode};
use crate::error::Result;
use crate::probe::user;
use crate::ui::Ui;

pub fn main(what: &Init) -> Result<()> {
    let cwd = user::working_directory()?;
    let (written, next) = match what {
        Init::Shim { dir } => {
            let shim = shim::write(dir.as_ref().map(|dir| cwd.join(dir).components().collect()))?;
            (vec![shim], "give that path to your editor as its debugger")
        }
        Init::Vscode => {
            let shim = shim::write(None)?;
            let launch = vscode::add_configuration(&cwd, &shim)?;
            (
                [shim].into_iter().chain(launch).collect(),
                "install NVIDIA's Nsight extension, set \"program\" in launch.json, and press F5",
            )
        }
        Init::Devcontainer { base } => (
            devcontainer::write(&cwd, base)?,
            "commit these; then reopen the folder in a container, or run `devcontainer up`",
        ),
    };
    written.iter().for_each(|path| Ui::Normal.note(format!("wrote {}", path.display())));
    Ui::Normal.note(next);
    Ok(())
}
