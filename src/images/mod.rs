//! Gets a box the image that was asked for: found, pulled, or built from a recipe.

mod context;
mod dockerfile;
mod project;
mod toolchain;

use std::fs::File;
use std::io;

use self::project::Project;
pub use self::toolchain::with_toolchain;
use crate::config::{ImageChoice, RuntimeChoice};
use crate::error::{Context, Result};
use crate::plan::Image;
use crate::probe::storage;
use crate::runtime::Connection;
use crate::ui::Ui;

/// With `only_look`, an image that is missing stays so.
pub fn provide(
    choice: &ImageChoice,
    runtime: RuntimeChoice,
    only_look: bool,
    ui: Ui,
) -> Result<Option<Image>> {
    let promised = |engine: &Connection, name: &str, how: &str| {
        Ok(engine.find(name)?.or_else(|| {
            only_look.then(|| Image {
                name: format!("{name} (to be {how})"),
                id: name.into(),
                engine: engine.engine().choice(),
                environment: Default::default(),
            })
        }))
    };
    match choice {
        ImageChoice::None => Ok(None),
        ImageChoice::Named(reference) if only_look => {
            promised(&Connection::first(runtime)?, &reference.to_string(), "pulled")
        }
        ImageChoice::Named(reference) => {
            Connection::first(runtime)?.find_or_pull(reference, ui).map(Some)
        }
        ImageChoice::Built(dockerfile) => {
            let project = Project::read(dockerfile)?;
            let connection = Connection::first(runtime)?;
            if let Some(image) = promised(&connection, &project.spec.name, "built")? {
                return Ok(Some(image));
            }
            ui.note(format!("building {}", dockerfile.display()));
            let engine = connection.engine();
            // Podman's service would not sit idle while a large context is packed.
            drop(connection);
            let context = archive(|archive| project.pack(archive))?;
            Connection::to(engine)?.build(&project.spec, context, ui).map(Some)
        }
    }
}

/// A tar archive in a file with no name, where a box's `/tmp` would be.
fn archive(fill: impl FnOnce(&mut tar::Builder<File>) -> io::Result<()>) -> Result<File> {
    let root = storage::scratch_root()?.path;
    let pack = || {
        let mut archive =
            tar::Builder::new(tempfile::tempfile_in(storage::nearest_existing(&root))?);
        archive.follow_symlinks(false);
        archive.sparse(false);
        // With no owners or times, the engine's cache of layers serves any checkout.
        archive.mode(tar::HeaderMode::Deterministic);
        fill(&mut archive)?;
        archive.into_inner()
    };
    pack()
        .context("cannot pack the build's files")
        .map_err(|error| error.hint("check that you can read them all"))
}
