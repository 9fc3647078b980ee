//! Makes the image for a box that shows the host's own files.
//!
//! Docker and Podman need an image for every container. This image contains only the symbolic links
//! that are directly under the host's `/`, such as `/bin`, so it needs no registry. The host's
//! directories are mounted on top of the image.

use std::io;

use bollard::query_parameters::ImportImageOptions;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{Client, failure};
use super::own_images::OWN_IMAGES;
use super::podman::KEEP_GROUPS;
use crate::error::{Context, Result};
use crate::probe::mounts::Root;

pub struct HostView {
    /// The image's name. Its tag is a hash of the content.
    pub name: String,
    archive: Vec<u8>,
}

impl HostView {
    pub fn new(root: &Root) -> Result<Self> {
        Self::pack(root).context("cannot make the box's image")
    }

    /// Makes one archive that is valid both as an OCI layout and as the output of `docker save`.
    fn pack(root: &Root) -> io::Result<Self> {
        let mut layer = tar::Builder::new(Vec::new());
        for (link, target) in &root.links {
            let name = link.file_name().unwrap_or_default();
            layer.append_link(&mut tar_header(tar::EntryType::Symlink, 0), name, target)?;
        }
        let layer = Blob::new("layer.v1.tar", layer.into_inner()?);
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [layer.descriptor["digest"]]},
        });
        let config = Blob::new("config.v1+json", config.to_string().into());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config.descriptor,
            "layers": [layer.descriptor],
            "annotations": {KEEP_GROUPS.0: KEEP_GROUPS.1},
        });
        let mut manifest = Blob::new("manifest.v1+json", manifest.to_string().into());
        let name = format!("{OWN_IMAGES}-host-view:{}", &manifest.hash[..12]);
        manifest.descriptor["annotations"] =
            json!({"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name});

        let indexes = [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest.descriptor]})),
            (
                "manifest.json",
                json!([{"Config": config.path(), "RepoTags": [name], "Layers": [layer.path()]}]),
            ),
        ];
        let indexes = indexes.map(|(path, index)| (path.to_owned(), index.to_string().into()));
        let blobs = [layer, config, manifest].map(|blob| (blob.path(), blob.bytes));
        let mut archive = tar::Builder::new(Vec::new());
        for directory in ["blobs", "blobs/sha256"] {
            archive.append_data(
                &mut tar_header(tar::EntryType::Directory, 0),
                directory,
                io::empty(),
            )?;
        }
        for (path, bytes) in indexes.into_iter().chain(blobs) {
            archive.append_data(
                &mut tar_header(tar::EntryType::Regular, bytes.len()),
                path,
                &*bytes,
            )?;
        }
        Ok(Self { name, archive: archive.into_inner()? })
    }

    pub async fn load(&self, client: &Client) -> Result<()> {
        super::own_images::record_image_in(client.engine);
        let body = bollard::body_full(self.archive.clone().into());
        let progress = client.api.import_image(ImportImageOptions::default(), body, None);
        let loaded = progress.try_for_each(async |_| Ok(())).await;
        loaded.map_err(|error| failure("cannot load the box's image", &error))
    }
}

/// A file of an OCI image, which is named after its hash.
struct Blob {
    bytes: Vec<u8>,
    hash: String,
    descriptor: Value,
}

impl Blob {
    fn new(kind: &str, bytes: Vec<u8>) -> Self {
        let hash = hex::encode(Sha256::digest(&bytes));
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{hash}"),
            "size": bytes.len(),
        });
        Self { bytes, hash, descriptor }
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }
}

/// The header of a tar entry that root owns and that anyone may read and execute.
pub fn tar_header(kind: tar::EntryType, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}
