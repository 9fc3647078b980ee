//! Copies out of a container the files that its program wrote outside the mounted directories.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use bollard::errors::Error as ApiError;
use bollard::models::ChangeType;
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, InspectContainerOptions,
};
use futures_util::TryStreamExt;

use super::Engine;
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
///
/// `started` is a time before the container was started, in seconds since the epoch.
pub async fn save(
    client: &Client,
    container: &str,
    started: u64,
    destination: &Path,
) -> Result<()> {
    // A volume starts with the image's own files. Podman gives those to the user, so it keeps all.
    let may_be_programs = |file: &tar::Header| {
        client.engine == Engine::Podman
            || file.uid().is_ok_and(|uid| uid == u64::from(user::uid()))
            || file.mtime().is_ok_and(|mtime| mtime >= started)
    };
    let save = async {
        let changes = match list(client, container).await {
            Err(error) if status_of(&error) == NOT_FOUND => return Ok(()),
            changes => changes?,
        };
        for (path, change) in changes {
            // The API cannot name a file whose name is not UTF-8, so its directory is copied.
            let is_nameable =
                |it: &&Path| !it.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
            let source = path.ancestors().find(is_nameable).unwrap_or(&path);
            let copy = destination.join(source.strip_prefix("/").unwrap_or(source));
            if change == Change::Volume {
                let archive = download(client, container, &source.join("."), &copy).await?;
                unpack(archive, &copy, may_be_programs)?;
            } else if change == Change::Added
                || source != path
                || !is_directory(client, container, source).await?
            {
                let parent = copy.parent().filter(|_| copy != destination).unwrap_or(destination);
                unpack(download(client, container, source, parent).await?, parent, |_| true)?;
            }
        }
        Ok(())
    };
    save.await.map_err(|error| failure(&format!("cannot save the files of {container}"), &error))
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

/// Returns a tar archive of `path`, in an unnamed file in `directory`.
async fn download(
    client: &Client,
    container: &str,
    path: &Path,
    directory: &Path,
) -> Result<File, ApiError> {
    fs::create_dir_all(directory)?;
    let mut archive = tempfile::tempfile_in(directory)?;
    let options = DownloadFromContainerOptions { path: path.display().to_string() };
    let mut chunks = client.api.download_from_container(container, Some(options));
    while let Some(chunk) = chunks.try_next().await? {
        archive.write_all(&chunk)?;
    }
    archive.rewind()?;
    Ok(archive)
}

/// Unpacks only files and links, so that no read-only directory stops the next file.
fn unpack(
    archive: File,
    directory: &Path,
    is_wanted: impl Fn(&tar::Header) -> bool,
) -> io::Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if (kind.is_file() || kind.is_symlink() || kind.is_hard_link()) && is_wanted(entry.header())
        {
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
