//! Finds the files that running processes can still write to.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::sys::fs::entries;

/// The real paths that the user's processes are using: their working directories, the files that
/// they have open for writing, and the files that they have mapped from a writable descriptor. Only
/// this machine's processes are visible.
pub fn paths_in_use() -> HashSet<PathBuf> {
    let links = entries("/proc").into_iter().flat_map(|process| {
        let files = ["fd", "map_files"].map(|name| entries(process.join(name))).concat();
        // The permissions of each link show the mode in which its file was opened.
        let is_writable =
            |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.mode() & libc::S_IWUSR != 0);
        files.into_iter().filter(is_writable).chain([process.join("cwd")])
    });
    links.filter_map(|link| fs::read_link(link).ok()).collect()
}
