//! Tracks which engines (Docker, Podman) have images that cudabox made, and removes those images.

use std::fs;
use std::path::PathBuf;

use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};

use super::Engine;
use super::client::failure;
use super::connection::Connection;
use crate::error::Result;
use crate::probe::user;
use crate::ui::Ui;

/// The start of the name of each image that cudabox makes. A label could not identify these images,
/// because a user's image that is built on one of them inherits its labels.
pub const OWN_IMAGES: &str = "localhost/cudabox";

fn marker(engine: Engine) -> Result<PathBuf> {
    Ok(user::cache_dir()?.join(format!("image-in-{engine}")))
}

/// Records that cudabox has made an image in this engine. `clean` contacts only such engines.
pub fn record_image_in(engine: Engine) {
    if let Ok(marker) = marker(engine) {
        let _ = marker.parent().map(fs::create_dir_all);
        let _ = fs::write(marker, "");
    }
}

/// Removes cudabox's images, except those that a container uses or that also have another name.
pub fn remove_images(ui: Ui) {
    for engine in [Engine::Docker, Engine::Podman] {
        let Some(marker) = marker(engine).ok().filter(|marker| marker.exists()) else {
            continue;
        };
        match Connection::to(engine).and_then(|connection| remove_from(&connection)) {
            Ok(()) => drop(fs::remove_file(marker)),
            Err(error) => ui.note(format!("left cudabox's image in {engine}: {}", error.summary())),
        }
    }
}

fn remove_from(connection: &Connection) -> Result<()> {
    let api = connection.api();
    let prefixes =
        ["host-view", "toolchain", "project"].map(|kind| format!("{OWN_IMAGES}-{kind}:"));
    let remove = async {
        let images = api.list_images(None::<ListImagesOptions>).await?;
        let mut outcome = Ok(());
        for name in images.iter().flat_map(|image| &image.repo_tags) {
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                let removed = api.remove_image(name, None::<RemoveImageOptions>, None).await;
                outcome = outcome.and(removed.map(drop));
            }
        }
        outcome
    };
    connection.wait(remove).map_err(|error| failure("the engine refused to remove it", &error))
}
