//! Finds, pulls or builds the image that a box runs on.

mod archive;
mod project;
mod toolchain;

pub use self::toolchain::with_toolchain;
use crate::config::{ImageChoice, RuntimeChoice};
use crate::error::Result;
use crate::plan::Image;
use crate::runtime::{BuildSource, Connection};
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
        ImageChoice::Built(build) => {
            let (name, connection) = (project::image_name(build)?, Connection::first(runtime)?);
            if let Some(image) = find_or_placeholder(&connection, &name, "built")? {
                return Ok(Some(image));
            }
            ui.note(format!("building {}", build.dockerfile_path().display()));
            let engine = connection.engine();
            // Podman's service exits when it is idle, so connect again after the build.
            drop(connection);
            engine.build(&name, BuildSource::Project(build), ui)?;
            Connection::to(engine)?.require(&name).map(Some)
        }
    }
}
