//! Finds out quickly that a program has written nothing to its image. Docker would compare each of
//! the image's files to learn that, which is slow for a large image.
//!
//! To change a file, an overlay file system first copies each directory above it. Those copies are
//! newer than the container, so no other directory needs to be read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use walkdir::{DirEntry, WalkDir};

use crate::probe::mounts;
use crate::protocol::inside::ENGINE_PATHS;

const CLOCK_TOLERANCE: Duration = Duration::from_millis(10);

pub struct ChangeDetector {
    wall_clock: SystemTime,
    steady_clock: Instant,
}

impl ChangeDetector {
    /// `None` unless the root is an overlay.
    pub fn start() -> Option<Self> {
        let is_overlay = rustix::fs::statfs("/").ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
        is_overlay.then(|| Self { wall_clock: SystemTime::now(), steady_clock: Instant::now() })
    }

    /// False if there is any doubt.
    pub fn is_unchanged(&self) -> bool {
        let steady = self.steady_clock.elapsed();
        let was_set_back =
            !self.wall_clock.elapsed().is_ok_and(|it| it + CLOCK_TOLERANCE >= steady);
        let mounted = mounts::mount_points().chain(ENGINE_PATHS.map(PathBuf::from));
        let root = Path::new("/");
        let created = root.metadata().and_then(|it| it.created());
        !was_set_back
            && created
                .is_ok_and(|created| has_no_file_since(root, created, &Vec::from_iter(mounted)))
    }
}

/// Looks only in the directories that have changed since `time`.
fn has_no_file_since(root: &Path, time: SystemTime, skipped: &[PathBuf]) -> bool {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let is_new = |entry: &DirEntry| {
        !skipped.iter().any(|it| it == entry.path())
            && !entry.metadata().is_ok_and(|it| (it.ctime(), it.ctime_nsec()) < since)
    };
    let entries = WalkDir::new(root).min_depth(1).into_iter();
    entries.filter_entry(is_new).all(|entry| entry.is_ok_and(|it| it.file_type().is_dir()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_new_file_outside_the_mounts_is_a_change() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        let check = |time| has_no_file_since(root.path(), time, &[path("a/mounted")]);
        fs::create_dir_all(path("a/mounted")).unwrap();
        fs::write(path("a/mounted/file"), "").unwrap();
        assert!(check(UNIX_EPOCH));
        fs::write(path("a/file"), "").unwrap();
        assert!(!check(UNIX_EPOCH));
        assert!(check(SystemTime::now() + Duration::from_secs(60)));
    }
}
