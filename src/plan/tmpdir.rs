//! Decides the box's `TMPDIR`.
//!
//! cuda-gdb keeps its files in `TMPDIR`, and runs one of them. It fails if another user has created
//! those files first, or if programs cannot run from there. So the box always gets a `TMPDIR` that
//! belongs to the user.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{Placement, PlanInputs};
use crate::probe::facts::{HostFacts, Presence};
use crate::probe::tmp::TMP;
use crate::probe::tmpdir::UserTmpdir;
use crate::protocol::inside;

/// Nsight Compute keeps a lock under this directory, so that its runs do not overlap.
const PROFILER_LOCKS: &str = "nvidia";
/// The lock that older releases of Nsight Compute use.
const OLD_PROFILER_LOCK: &str = "nsight-compute-lock";
/// The entries of a private `TMPDIR` that may be links to the same entries on the host.
pub const LINKED_ENTRIES: [&str; 2] = [PROFILER_LOCKS, OLD_PROFILER_LOCK];

/// PyTorch keeps its compiler's cache in the temporary directory, unless this variable is set.
pub(super) const INDUCTOR_CACHE: &str = "TORCHINDUCTOR_CACHE_DIR";

#[derive(Clone, Debug, Default)]
pub struct TmpdirPlan {
    /// The new value of `TMPDIR`. `None` leaves the variable unchanged.
    pub path: Option<PathBuf>,
    /// Whether cudabox creates `path` on the host, for this session only.
    pub is_private: bool,
    /// The host's locks, each of which gets a link in the new `TMPDIR`.
    pub locks: Vec<PathBuf>,
    /// The host's cache of PyTorch's compiler, which the new `TMPDIR` would hide.
    pub inductor_cache: Option<PathBuf>,
    /// The shared directories that must be created on the host first, with their modes.
    pub missing: Vec<(PathBuf, u32)>,
    pub note: Option<String>,
}

impl TmpdirPlan {
    pub(super) fn new(inputs: &PlanInputs, facts: &HostFacts) -> Self {
        let (store, id) = (inputs.store, inputs.session.id);
        let in_store = store.suits_debugger.then(|| store.path.join(id.to_string()));
        let (on_host, problem) = match &facts.tmpdir {
            _ if inputs.placement == Placement::Devcontainer => (None, None),
            UserTmpdir::Own(_) if inputs.image.is_none() => return Self::default(),
            UserTmpdir::Own(parent) | UserTmpdir::Shared(parent) => {
                (Some(parent.join(format!("cudabox-{id}"))), None)
            }
            UserTmpdir::Default => (in_store, None),
            UserTmpdir::NoExec(_) => (in_store, Some("cuda-gdb cannot run programs from it")),
            UserTmpdir::Unusable(reason) => (in_store, Some(reason.as_str())),
        };
        let mut plan = Self { is_private: on_host.is_some(), ..Self::default() };
        let path = on_host.or_else(|| store.suits_debugger.then(|| TMP.into()));
        plan.note = match &path {
            Some(path) => problem.map(|problem| {
                format!("TMPDIR is {} and not yours, because {problem}", path.display())
            }),
            None => Some(format!(
                "no local directory allows programs to run, so TMPDIR is {}, which is in memory \
                 and is not kept",
                inside::path("tmp").display()
            )),
        };
        plan.path = Some(path.unwrap_or_else(|| inside::path("tmp")));
        if inputs.placement != Placement::Devcontainer {
            plan.share_with_host(inputs, facts);
        }
        plan
    }

    /// The host's paths that the box must see at the same place.
    pub(super) fn host_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let private = self.path.iter().filter(|_| self.is_private);
        private.chain(&self.locks).chain(&self.inductor_cache)
    }

    fn share_with_host(&mut self, inputs: &PlanInputs, facts: &HostFacts) {
        // `mode` is `None` for an entry that must not be created.
        let mut share = |name: OsString, mode: Option<u32>| {
            let path = facts.tmpdir.directory().join(&name);
            if facts.temporary_entries.get(&name)? == &Presence::CanBeCreated {
                self.missing.push((path.clone(), mode?));
            }
            Some(path)
        };
        if !inputs.gpus.statuses().is_empty() {
            self.locks.extend(share(PROFILER_LOCKS.into(), Some(0o1777)));
            self.locks.extend(share(OLD_PROFILER_LOCK.into(), None));
        }
        // The host will run the code in this cache, so an untrusted image must not be able to write
        // there.
        let is_set = inputs.variable(INDUCTOR_CACHE).is_some()
            || inputs.workload.variables.iter().any(|(name, _)| *name == INDUCTOR_CACHE);
        if inputs.image.is_none() && !is_set {
            self.inductor_cache = share(inductor_cache_name(inputs), Some(0o700));
        }
    }
}

pub(super) fn entries_to_probe(inputs: &PlanInputs) -> Vec<OsString> {
    LINKED_ENTRIES.into_iter().map(Into::into).chain([inductor_cache_name(inputs)]).collect()
}

fn inductor_cache_name(inputs: &PlanInputs) -> OsString {
    let unsafe_characters = ['\\', '/', ':', '*', '?', '"', '<', '>', '|'];
    format!("torchinductor_{}", inputs.user_name.replace(unsafe_characters, "_")).into()
}
