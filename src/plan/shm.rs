//! A private `/dev/shm` that loses nothing which the user has named.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{PlanInputs, tmp};
use crate::error::{Error, Result};
use crate::probe::facts::HostFacts;
use crate::probe::mounts::Mount;

const SHM: &str = "/dev/shm";

#[derive(Default)]
pub(super) struct ShmPlan {
    /// The host's entry that holds the working directory.
    pub mount: Option<Mount>,
    /// The box's own entries that the command line names.
    pub named: BTreeSet<PathBuf>,
}

impl ShmPlan {
    pub fn new(wish: &PlanInputs, found: &HostFacts) -> Result<Self> {
        if wish.cwd == Path::new(SHM) {
            return Err(Error::new(format!(
                "a box has a {SHM} of its own, and cannot work in the host's"
            ))
            .hint("start from a subdirectory, which the box then shares"));
        }
        let shared = entry_of(&wish.cwd);
        let is_mounted = |entry: &PathBuf| {
            Some(entry) == shared.as_ref()
                || found.mounts.iter().any(|it| it.target.starts_with(entry))
        };
        let paths = tmp::paths_in_words(wish.task.words(), &wish.cwd);
        Ok(Self {
            named: paths
                .iter()
                .filter_map(|it| entry_of(it))
                .filter(|it| !is_mounted(it))
                .collect(),
            mount: shared.filter(|_| wish.image.is_none()).map(|it| Mount::writable(&it, &it)),
        })
    }

    pub fn note(&self) -> Option<String> {
        let entry = self.named.first()?.display();
        Some(format!("{entry} is the box's own; to use the host's, add --mount {entry}"))
    }
}

fn entry_of(path: &Path) -> Option<PathBuf> {
    let name = path.strip_prefix(SHM).ok()?.iter().next().filter(|name| *name != "..")?;
    Some(Path::new(SHM).join(name))
}
