//! Saves the files that a program wrote in its container, outside the mounted directories.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, Write};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use bollard::errors::Error as ApiError;
use bollard::models::ChangeType;
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, InspectContainerOptions,
};
use futures_util::TryStreamExt;
use tar::Header;

use super::Engine;
use super::client::{Client, NOT_FOUND, failure, status_of};
use crate::error::Result;
use crate::probe::user;
use crate::protocol::inside::ENGINE_PATHS;

/// The bit that marks a directory in a Go file mode.
const GO_DIRECTORY_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Added,
    Modified,
}

/// A stopped container whose files are to be saved.
pub struct Container<'a> {
    pub client: &'a Client,
    pub name: &'a str,
    /// A time before the container was started, in seconds since the epoch.
    pub started: u64,
    /// Init has found nothing written, except perhaps in the image's volumes.
    pub is_unchanged: bool,
}

impl Container<'_> {
    /// Copies the files to the same paths under `destination`. Does nothing if the container does
    /// not exist.
    pub async fn save_changes(&self, destination: &Path) -> Result<()> {
        let save = async {
            let (mount_points, volumes) = match self.mounts().await {
                Err(error) if status_of(&error) == NOT_FOUND => return Ok(()),
                mounts => mounts?,
            };
            let changes = if self.is_unchanged { BTreeMap::new() } else { self.changes().await? };
            for (path, change) in paths_to_copy(&changes, &mount_points) {
                // The API cannot name a file whose name is not UTF-8, so its directory is copied.
                let is_utf8 =
                    |it: &&Path| !it.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
                let source = path.ancestors().find(is_utf8).unwrap_or(&path);
                if change == Change::Added || source != path || !self.is_directory(source).await? {
                    let parent = source.parent().unwrap_or(source);
                    let is_unmounted = |file: &Path, _: &Header| {
                        !mount_points.iter().any(|it| file.starts_with(it))
                    };
                    self.copy(source, parent, destination, is_unmounted).await?;
                }
            }
            for volume in volumes {
                let may_be_new = |_: &Path, file: &Header| self.may_be_from_program(file);
                self.copy(&volume.join("."), &volume, destination, may_be_new).await?;
            }
            Ok(())
        };
        save.await
            .map_err(|error| failure(&format!("cannot save the files of {}", self.name), &error))
    }

    /// Returns two lists: all mount points, and the mount points of the image's volumes. Volumes
    /// need separate handling, because the engine does not list the changes in them.
    async fn mounts(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>), ApiError> {
        let details = self.client.api.inspect_container(self.name, None::<InspectContainerOptions>);
        let (mut all, mut volumes) = (Vec::from(ENGINE_PATHS.map(PathBuf::from)), Vec::new());
        for mount in details.await?.mounts.into_iter().flatten() {
            let target = PathBuf::from(mount.destination.unwrap_or_default());
            // Only a volume has a name.
            volumes.extend(mount.name.filter(|it| !it.is_empty()).map(|_| target.clone()));
            all.push(target);
        }
        Ok((all, volumes))
    }

    async fn changes(&self) -> Result<BTreeMap<PathBuf, Change>, ApiError> {
        let changes = self.client.api.container_changes(self.name).await?.into_iter().flatten();
        let changes = changes.filter_map(|change| match change.kind {
            ChangeType::_0 => Some((change.path.into(), Change::Modified)),
            ChangeType::_1 => Some((change.path.into(), Change::Added)),
            ChangeType::_2 => None,
        });
        Ok(changes.collect())
    }

    async fn is_directory(&self, path: &Path) -> Result<bool, ApiError> {
        let options = ContainerArchiveInfoOptions { path: path.display().to_string() };
        let info = self.client.api.get_container_archive_info(self.name, Some(options)).await?;
        Ok(info.file_mode & GO_DIRECTORY_BIT != 0)
    }

    /// Whether the program may have written this file of a volume, which also holds files from the
    /// image. Podman does not report who owns each file, so with Podman every file is kept.
    fn may_be_from_program(&self, file: &Header) -> bool {
        self.client.engine == Engine::Podman
            || file.uid().is_ok_and(|uid| uid == u64::from(user::uid()))
            || file.mtime().is_ok_and(|mtime| mtime >= self.started)
    }

    /// Downloads `source` as a tar archive whose names are relative to `base`, and unpacks it.
    async fn copy(
        &self,
        source: &Path,
        base: &Path,
        destination: &Path,
        is_wanted: impl Fn(&Path, &Header) -> bool,
    ) -> Result<(), ApiError> {
        let directory = destination.join(base.strip_prefix("/").unwrap_or(base));
        fs::create_dir_all(&directory)?;
        let mut archive = tempfile::tempfile_in(&directory)?;
        let options = DownloadFromContainerOptions { path: source.display().to_string() };
        let mut chunks = self.client.api.download_from_container(self.name, Some(options));
        while let Some(chunk) = chunks.try_next().await? {
            archive.write_all(&chunk)?;
        }
        archive.rewind()?;
        // Directory entries are skipped, because no file could be unpacked into a read-only
        // directory.
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let kind = entry.header().entry_type();
            let is_data = kind.is_file() || kind.is_symlink() || kind.is_hard_link();
            if is_data && is_wanted(&base.join(entry.path()?), entry.header()) {
                entry.unpack_in(&directory)?;
            }
        }
        Ok(())
    }
}

/// The fewest paths that cover all changes. The engine lists every parent of a changed file as
/// changed too, and lists the mount points that it has created itself.
fn paths_to_copy(
    changes: &BTreeMap<PathBuf, Change>,
    mount_points: &[PathBuf],
) -> Vec<(PathBuf, Change)> {
    let mut chosen: Vec<(PathBuf, Change)> = Vec::new();
    for (path, &change) in changes {
        let touches_mount =
            mount_points.iter().any(|it| path.starts_with(it) || it.starts_with(path));
        let is_covered = chosen.last().is_some_and(|(parent, _)| path.starts_with(parent));
        let mut later =
            changes.range::<Path, _>((Bound::Excluded(path.as_path()), Bound::Unbounded));
        let has_changed_child = later.next().is_some_and(|(next, _)| next.starts_with(path));
        if !touches_mount && !is_covered && (change == Change::Added || !has_changed_child) {
            chosen.push((path.clone(), change));
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::Change::{Added, Modified};
    use super::*;

    #[test]
    fn copies_new_trees_whole_and_skips_what_the_engine_made() {
        let changes = [
            ("/etc", Modified, false),
            ("/etc/hosts", Added, false),
            ("/home", Modified, false),
            ("/home/me", Added, false),
            ("/home/me/notes", Added, true),
            ("/home/me/project", Added, false),
            ("/opt", Modified, false),
            ("/opt/app.log", Modified, true),
            ("/var", Modified, false),
            ("/var/out", Added, true),
            ("/var/out/a", Added, false),
            ("/var/out.txt", Added, true),
        ];
        let all = changes.iter().map(|&(path, change, _)| (path.into(), change)).collect();
        let expected =
            changes.iter().filter(|it| it.2).map(|&(path, change, _)| (path.into(), change));
        let mount_points = ["/etc/hosts".into(), "/home/me/project".into()];
        assert_eq!(paths_to_copy(&all, &mount_points), Vec::from_iter(expected));
    }
}
