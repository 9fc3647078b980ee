//! Finds, pulls or builds the image that a box runs on.

mod archive;
mod project;
mod toolchain;

use self::project::Inputs;
pub use self::toolchain::with_toolchain;
use crate::config::{Build, ImageChoice, RuntimeChoice};
use crate::error::{Error, Result};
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
    let image = match choice {
        ImageChoice::None => return Ok(None),
        ImageChoice::Named(reference) if is_dry_run => {
            let (name, connection) = (reference.to_string(), Connection::first(runtime)?);
            connection.find(&name)?.unwrap_or_else(|| placeholder(&connection, &name, "pulled"))
        }
        ImageChoice::Named(reference) => Connection::first(runtime)?.find_or_pull(reference, ui)?,
        ImageChoice::Built(build) => find_or_build(build, runtime, is_dry_run, ui)?,
    };
    Ok(Some(image))
}

fn placeholder(connection: &Connection, name: &str, how: &str) -> Image {
    Image {
        name: format!("{name} (to be {how})"),
        id: name.into(),
        engine: connection.engine().choice(),
        environment: Default::default(),
    }
}

/// A base's `ONBUILD` can read files that the Dockerfile does not name, and only a build shows that.
/// So a new image has a temporary name at first. If it has read such files, it is renamed to record
/// that, and the whole context counts as its input.
fn find_or_build(build: &Build, runtime: RuntimeChoice, is_dry_run: bool, ui: Ui) -> Result<Image> {
    let (inputs, mut connection) = (Inputs::read(build)?, Connection::first(runtime)?);
    let build_as = |name: &str, connection: Connection| -> Result<_> {
        ui.note(format!("building {}", build.dockerfile_path().display()));
        let engine = connection.engine();
        // Podman's service exits when it is idle, so connect again after the build.
        drop(connection);
        Ok((engine.build(name, BuildSource::Project(build), ui)?, Connection::to(engine)?))
    };
    let name = inputs.image_name();
    if let Some(image) = connection.find(&name)? {
        return Ok(image);
    }
    let (temporary, record) = (format!("{name}-first"), format!("{name}-onbuild"));
    if connection.find(&record)?.is_none() {
        if is_dry_run {
            return Ok(placeholder(&connection, &name, "built"));
        }
        let steps;
        (steps, connection) = build_as(&temporary, connection)?;
        let is_covered = inputs.cover(&steps);
        // Another launch may have renamed it already.
        if let Some(image) = connection.find(&temporary)? {
            let new_name = if is_covered { &name } else { &record };
            connection.rename(&image, &new_name.parse().map_err(Error::new)?)?;
        }
        if is_covered {
            return connection.require(&name);
        }
    }
    let name = inputs.with_whole_context().image_name();
    match connection.find(&name)? {
        Some(image) => Ok(image),
        None if is_dry_run => Ok(placeholder(&connection, &name, "built")),
        None => build_as(&name, connection)?.1.require(&name),
    }
}
