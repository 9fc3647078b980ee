//! `cudabox init`: writes the files of an integration.

use crate::cli::Init;
use crate::error::Result;
use crate::host::user;
use crate::integrations::devcontainer;
use crate::ui::Ui;

pub fn main(what: &Init) -> Result<()> {
    let cwd = user::working_directory()?;
    let (written, next) = match what {
        Init::Devcontainer { base } => (
            devcontainer::write(&cwd, base)?,
            "commit these; then reopen the folder in a container, or run `devcontainer up`",
        ),
    };
    written.iter().for_each(|path| Ui::Normal.note(format!("wrote {}", path.display())));
    Ui::Normal.note(next);
    Ok(())
}
