//! Builds the image for `cudabox build`: a base image plus a pinned toolchain (the CUDA tools that
//! cudabox downloads).

use std::path::Path;

use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::config::{Reference, Settings};
use crate::error::Result;
use crate::plan::Image;
use crate::runtime::{BuildSource, Connection, OWN_IMAGES, tar_header};
use crate::toolchain::{ON_PATH, Pinned};
use crate::ui::Ui;

/// The image's tag includes a hash of this text. So even a changed comment in the Dockerfile makes
/// every user rebuild.
const DOCKERFILE: &str = include_str!("../../images/Dockerfile");

/// Builds the image, unless the engine (Docker or Podman) already has it.
pub fn with_toolchain(
    base: &Reference,
    pinned: &Pinned,
    settings: &Settings,
    ui: Ui,
) -> Result<(Connection, Image)> {
    let connection = Connection::first(settings.runtime.unwrap_or_default())?;
    let content =
        [DOCKERFILE, &connection.find_or_pull(base, ui)?.id, &pinned.checksums()].concat();
    let hash = hex::encode(&Sha256::digest(content)[..6]);
    let name = format!("{OWN_IMAGES}-toolchain:{}-{hash}", pinned.release);
    if let Some(image) = connection.find(&name)? {
        ui.note("the image is up to date");
        return Ok((connection, image));
    }
    let engine = connection.engine();
    // A download may take a long time, and Podman's service exits when it is idle. So connect again
    // afterwards.
    drop(connection);

    ui.note(format!("building {pinned} onto {base}, with {engine}"));
    let destination = Path::new("/opt/cudabox/toolchain");
    let context = pinned.export(destination, settings.mirror.as_ref(), ui, |prefix| {
        super::archive::create(|archive| {
            let mut header = tar_header(EntryType::Regular, DOCKERFILE.len());
            archive.append_data(&mut header, "Dockerfile", DOCKERFILE.as_bytes())?;
            archive.append_dir_all("cudabox/toolchain", prefix)?;
            // Link only the tools. The toolchain's whole `bin` would put a second Python on PATH.
            ON_PATH.iter().try_for_each(|tool| {
                let (link, target) =
                    (format!("cudabox/bin/{tool}"), destination.join("bin").join(tool));
                archive.append_link(&mut tar_header(EntryType::Symlink, 0), link, target)
            })
        })
    })?;
    engine.build(&name, BuildSource::Archive(context, format!("BASE={base}")), ui)?;
    let connection = Connection::to(engine)?;
    let image = connection.require(&name)?;
    Ok((connection, image))
}
