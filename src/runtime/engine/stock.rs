//! The images that cudabox has made, and their removal.

use std::fs;
use std::path::PathBuf;

use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};

use super::Engine;
use super::client::{Connection, failure};
use crate::error::Result;
use crate::probe::user;
use crate::ui::Ui;

/// How their names start. A label would not do: images built on top of one inherit it.
pub const OWN_IMAGES: &str = "localhost/cudabox";

fn marker(engine: Engine) -> Result<PathBuf> {
    Ok(user::cache_dir()?.join(format!("image-in-{engine}")))
}

/// Records that an engine has been given an image, so that `clean` wakes no other engine.
pub fn note_use_of(engine: Engine) {
    if let Ok(marker) = marker(engine) {
        let _ = marker.parent().map(fs::create_dir_all);
        let _ = fs::write(marker, "");
    }
}

/// An image stays if a container uses it, or if it has been given another name too.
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
    let starts = ["host-view", "toolchain", "project"].map(|kind| format!("{OWN_IMAGES}-{kind}:"));
    let remove = async {
        let images = api.list_images(None::<ListImagesOptions>).await?;
        let mut outcome = Ok(());
        for name in images.iter().flat_map(|image| &image.repo_tags) {
            if starts.iter().any(|start| name.starts_with(start)) {
                let removed = api.remove_image(name, None::<RemoveImageOptions>, None).await;
                outcome = outcome.and(removed.map(drop));
            }
        }
        outcome
    };
    connection.wait(remove).map_err(|error| failure("it would not remove it", &error))
}
