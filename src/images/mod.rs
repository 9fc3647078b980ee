//! Finds, pulls or builds the image that a box runs on.

mod archive;
mod context;
mod dockerfile;
mod project;
mod toolchain;

use self::project::ProjectImage;
pub use self::toolchain::with_toolchain;
use crate::config::{ImageChoice, RuntimeChoice};
use crate::error::Result;
use crate::plan::Image;
use crate::runtime::Connection;
use crate::ui::Ui;

/// Returns the chosen image, after pulling or building it if it is missing. A dry run returns a
/// placeholder for a missing image.
pub fn provide(
    choice: &ImageChoice,
    runtime: RuntimeChoice,
    is_dry_run: bool,
    ui: Ui,
) -> Result<Option<Image>> {
    let find_or_placeholder = |engine: &Connection, name: &str, how: &str| {
        Ok(engine.find(name)?.or_else(|| {
            is_dry_run.then(|| Image {
                name: format!("{name} (to be {how})"),
                id: name.into(),
                engine: engine.engine().choice(),
                environment: Default::default(),
            })
        }))
    };
    match choice {
        ImageChoice::None => Ok(None),
        ImageChoice::Named(reference) if is_dry_run => {
            find_or_placeholder(&Connection::first(runtime)?, &reference.to_string(), "pulled")
        }
        ImageChoice::Named(reference) => {
            Connection::first(runtime)?.find_or_pull(reference, ui).map(Some)
        }
        ImageChoice::Built(dockerfile) => {
            let project = ProjectImage::read(dockerfile)?;
            let connection = Connection::first(runtime)?;
            if let Some(image) = find_or_placeholder(&connection, &project.spec.name, "built")? {
                return Ok(Some(image));
            }
            ui.note(format!("building {}", dockerfile.display()));
            let engine = connection.engine();
            // Packing may take a long time, and Podman's service exits when it is idle. So connect
            // again afterwards.
            drop(connection);
            let context = archive::create(|archive| project.pack(archive))?;
            Connection::to(engine)?.build(&project.spec, context, ui).map(Some)
        }
    }
}
