//! The image under the host view. It holds only the links at the top of the host's tree, such
//! as `/bin`, so it is made here and needs no registry.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::PathBuf;

use bollard::query_parameters::{ImportImageOptions, ListImagesOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{Client, failure};
use super::service::KEEP_GROUPS;
use super::{Engine, block_on};
use crate::error::{Context, Result};
use crate::host::mounts::Root;
use crate::host::user;
use crate::ui::Ui;

const LABEL: &str = "cudabox.image";

pub struct Image {
    /// Derived from its content.
    pub name: String,
    archive: Vec<u8>,
}

impl Image {
    pub fn for_host(root: &Root) -> Result<Self> {
        Self::pack(root).context("cannot make the box's image")
    }

    /// One archive that reads both as an OCI layout and as the output of `docker save`.
    fn pack(root: &Root) -> io::Result<Self> {
        let mut layer = tar::Builder::new(Vec::new());
        for (link, target) in &root.links {
            let name = link.file_name().unwrap_or_default();
            layer.append_link(&mut header(tar::EntryType::Symlink, 0), name, target)?;
        }
        let layer = Blob::new("layer.v1.tar", layer.into_inner()?);
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {"Labels": {LABEL: "host-view"}},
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
        let name = format!("localhost/cudabox-host-view:{}", &manifest.hash[..12]);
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
                &mut header(tar::EntryType::Directory, 0),
                directory,
                io::empty(),
            )?;
        }
        for (path, bytes) in indexes.into_iter().chain(blobs) {
            archive.append_data(
                &mut header(tar::EntryType::Regular, bytes.len()),
                path,
                &*bytes,
            )?;
        }
        Ok(Self { name, archive: archive.into_inner()? })
    }

    pub async fn load(&self, client: &Client) -> Result<()> {
        if let Ok(marker) = marker(client.engine) {
            let _ = marker.parent().map(fs::create_dir_all);
            let _ = fs::write(marker, "");
        }
        let body = bollard::body_full(self.archive.clone().into());
        let progress = client.api.import_image(ImportImageOptions::default(), body, None);
        let loaded = progress.try_for_each(async |_| Ok(())).await;
        loaded.map_err(|error| failure("cannot load the box's image", &error))
    }
}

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

fn header(kind: tar::EntryType, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Records that an engine has been given an image, so that `clean` wakes no other engine.
fn marker(engine: Engine) -> Result<PathBuf> {
    Ok(user::cache_dir()?.join(format!("image-in-{engine}")))
}

/// Removes cudabox's images from the engines that have them, unless a container uses one.
pub fn remove_images(ui: Ui) {
    for engine in [Engine::Docker, Engine::Podman] {
        let Some(marker) = marker(engine).ok().filter(|marker| marker.exists()) else {
            continue;
        };
        match block_on(remove_from(engine)) {
            Ok(()) => drop(fs::remove_file(marker)),
            Err(error) => ui.note(format!("left cudabox's image in {engine}: {}", error.summary())),
        }
    }
}

async fn remove_from(engine: Engine) -> Result<()> {
    let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
    let client = Client::connect(engine, directory.path()).await?;
    let filters = Some(HashMap::from([("label".to_owned(), vec![LABEL.to_owned()])]));
    let remove = async {
        let options = ListImagesOptions { filters, ..ListImagesOptions::default() };
        for image in client.api.list_images(Some(options)).await? {
            client.api.remove_image(&image.id, None::<RemoveImageOptions>, None).await?;
        }
        Ok(())
    };
    remove.await.map_err(|error| failure("it would not remove it", &error))
}
