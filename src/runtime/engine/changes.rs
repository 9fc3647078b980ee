//! Copies out of a container the files that its program wrote outside the mounted directories.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Seek, Write};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use bollard::errors::Error as ApiError;
use bollard::models::ChangeType;
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, InspectContainerOptions,
};
use futures_util::TryStreamExt;

use super::client::{Client, NOT_FOUND, failure, status_of};
use crate::error::Result;
use crate::probe::user;

/// Paths that an engine creates in every container.
const ENGINE_PATHS: [&str; 10] = [
    "/.dockerenv",
    "/dev",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/mtab",
    "/etc/resolv.conf",
    "/proc",
    "/run/.containerenv",
    "/run/secrets",
    "/sys",
];
/// The bit that marks a directory in a Go file mode.
const GO_DIRECTORY_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Added,
    Modified,
    /// A volume that the image declares. The engine does not track the changes in it.
    Volume,
}

/// Copies the files to the same paths under `destination`. A missing container has none.
pub async fn save(client: &Client, container: &str, destination: &Path) -> Result<()> {
    let save = async {
        for (path, change) in list(client, container).await? {
            if change != Change::Modified || !is_directory(client, container, &path).await? {
                copy(client, container, &path, change, destination).await?;
            }
        }
        Ok(())
    };
    match save.await {
        Err(error) if status_of(&error) != NOT_FOUND => {
            Err(failure(&format!("cannot save the files of the container {container}"), &error))
        }
        _ => Ok(()),
    }
}

async fn list(client: &Client, container: &str) -> Result<Vec<(PathBuf, Change)>, ApiError> {
    let details = client.api.inspect_container(container, None::<InspectContainerOptions>).await?;
    let (mut mount_points, mut volumes) = (Vec::from(ENGINE_PATHS.map(PathBuf::from)), Vec::new());
    for mount in details.mounts.into_iter().flatten() {
        let target = PathBuf::from(mount.destination.unwrap_or_default());
        // Only a volume has a name.
        volumes.extend(
            mount.name.filter(|it| !it.is_empty()).map(|_| (target.clone(), Change::Volume)),
        );
        mount_points.push(target);
    }
    let changes = client.api.container_changes(container).await?.into_iter().flatten();
    let changes = changes.filter_map(|change| match change.kind {
        ChangeType::_0 => Some((change.path.into(), Change::Modified)),
        ChangeType::_1 => Some((change.path.into(), Change::Added)),
        ChangeType::_2 => None,
    });
    Ok([paths_to_copy(&changes.collect(), &mount_points), volumes].concat())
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

async fn is_directory(client: &Client, container: &str, path: &Path) -> Result<bool, ApiError> {
    let options = ContainerArchiveInfoOptions { path: path.display().to_string() };
    let info = client.api.get_container_archive_info(container, Some(options)).await?;
    Ok(info.file_mode & GO_DIRECTORY_BIT != 0)
}

async fn copy(
    client: &Client,
    container: &str,
    path: &Path,
    change: Change,
    destination: &Path,
) -> Result<(), ApiError> {
    let parent = path.parent().and_then(|it| it.strip_prefix("/").ok()).unwrap_or("".as_ref());
    let parent = destination.join(parent);
    fs::create_dir_all(&parent)?;
    let mut archive = tempfile::tempfile_in(destination)?;
    let options = DownloadFromContainerOptions { path: path.display().to_string() };
    let mut chunks = client.api.download_from_container(container, Some(options));
    while let Some(chunk) = chunks.try_next().await? {
        archive.write_all(&chunk)?;
    }
    archive.rewind()?;
    Ok(unpack(archive, change, &parent)?)
}

/// Unpacks only files and links, so that no read-only directory stops the next file.
fn unpack(archive: fs::File, change: Change, directory: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let is_data = kind.is_file() || kind.is_symlink() || kind.is_hard_link();
        // A volume starts with the image's own files, which belong to other users.
        let is_programs =
            change != Change::Volume || entry.header().uid()? == u64::from(user::uid());
        if is_data && is_programs {
            entry.unpack_in(directory)?;
        }
    }
    Ok(())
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
