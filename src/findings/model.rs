//! What a report consists of. These types are also its JSON.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

use super::Frame;

pub(super) const ASSERTION_FAILED: &str = "assertion failed on the GPU";
pub(super) const TRAPPED: &str = "a kernel executed a trap instruction";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The first in time comes first.
    pub findings: Vec<Finding>,
    /// What the report could not cover.
    pub notes: Vec<String>,
}

/// One bug, however many threads, launches or ranks hit it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// What happened, in one line.
    pub message: String,
    /// NVIDIA's name for the GPU's exception.
    pub exception: Option<&'static str>,
    /// The kernel's short name.
    pub kernel: Option<String>,
    /// Innermost first, with inlined calls.
    pub device_frames: Vec<Frame>,
    /// Innermost first. If there is a kernel, this is the stack of its launch.
    pub host_frames: Vec<Frame>,
    pub related: Vec<RelatedStack>,
    /// The first of the blocks that hit the bug.
    pub block: Option<Index>,
    /// The first of the threads in `block` that hit the bug.
    pub thread: Option<Index>,
    /// If `thread` is not known: the first and the last thread of a warp that hit the bug.
    pub thread_range: Option<[Index; 2]>,
    /// How many threads, warps, calls or processes hit the bug.
    pub count: u64,
    pub ranks: BTreeSet<u32>,
    pub pids: BTreeSet<u32>,
    #[serde(serialize_with = "path_as_text")]
    pub dump: Option<PathBuf>,
    /// What is not known about this finding, and why.
    pub notes: Vec<String>,
    pub hints: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A hardware exception on the GPU.
    #[default]
    Fault,
    Assert,
    Trap,
    Hang,
    /// Where a job is, with no claim that it is stuck.
    Running,
    HostCrash,
    Memory,
    Race,
    Uninitialized,
    Barrier,
    Leak,
    /// A call of the CUDA API that failed.
    Api,
    /// A record of compute-sanitizer's that fits no other kind.
    Other,
}

/// Another stack that helps to understand a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RelatedStack {
    pub role: Role,
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Other threads of the same kernel are here.
    OtherGpuThreads,
    /// The other access of a race.
    OtherAccess,
    /// A host thread is here. It is not known to have launched the kernel from here.
    HostThread,
}

/// The position of a block in its grid, or of a thread in its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index(pub [u32; 3]);

impl Index {
    /// CUDA numbers threads with `x` changing fastest.
    pub(super) fn order(self) -> [u32; 3] {
        let [x, y, z] = self.0;
        [z, y, x]
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x},{y},{z})")
    }
}

impl Finding {
    pub(super) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), count: 1, ..Self::default() }
    }

    /// Counts another occurrence of the same bug. The details stay those of the first one.
    pub(super) fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.ranks.extend(other.ranks);
        self.pids.extend(other.pids);
    }

    /// Adds a related stack, unless the finding already has that place.
    pub(super) fn relate(&mut self, role: Role, frames: Vec<Frame>) {
        let place = Frame::place(&frames);
        let related = self.related.iter().map(|it| &it.frames);
        let is_new = related
            .chain([&self.device_frames, &self.host_frames])
            .all(|it| Frame::place(it) != place);
        if !frames.is_empty() && (is_new || role == Role::OtherAccess) {
            self.related.push(RelatedStack { role, frames });
        }
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Frame>> {
        let related = self.related.iter_mut().map(|it| &mut it.frames);
        [&mut self.device_frames, &mut self.host_frames].into_iter().chain(related)
    }
}

/// Merges the findings that have equal keys, and keeps the order of their first occurrences.
pub(super) fn merge<K: PartialEq>(
    findings: impl IntoIterator<Item = Finding>,
    key: impl Fn(&Finding) -> K,
) -> Vec<Finding> {
    let mut merged: Vec<(K, Finding)> = Vec::new();
    for finding in findings {
        let key = key(&finding);
        match merged.iter_mut().find(|(other, _)| *other == key) {
            Some((_, first)) => first.absorb(finding),
            None => merged.push((key, finding)),
        }
    }
    merged.into_iter().map(|(_, finding)| finding).collect()
}

/// serde refuses a path that is not UTF-8.
fn path_as_text<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}
