//! The far end of `--sync`: tells the files that it was sent from those that were made there.
//!
//! Times alone cannot: a restored file is older than its copy, and an output may be older than
//! its namesake. So a record beside the copy says how each file was when it arrived.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::mem::discriminant;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::protocol::{SessionState, read_message, write_message};
use crate::error::{Context, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamp {
    Directory,
    Link(OsString),
    File { size: u64, mode: u32, modified: (i64, i64) },
}

impl Stamp {
    /// `None` for what is absent, or is of a kind that is not copied.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        if file.is_symlink() {
            return Some(Self::Link(fs::read_link(path).ok()?.into()));
        }
        let modified = (file.mtime(), file.mtime_nsec());
        let regular = Self::File { size: file.len(), mode: file.mode() & 0o777, modified };
        file.is_file().then_some(regular).or(file.is_dir().then_some(Self::Directory))
    }
}

/// The project as it is on the near machine. Names are relative.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub copy: OsString,
    pub entries: Vec<(OsString, Stamp)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub wanted: Vec<OsString>,
    /// The new names of outputs that were in the way.
    pub set_aside: Vec<OsString>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Arrived {
    near: Stamp,
    /// This file system may keep coarser times.
    far: Stamp,
}

/// Answers an offer, and records the outcome once the near end says that all has been sent.
pub fn receive() -> Result<()> {
    let mut input = io::stdin().lock();
    let Some(Offer { copy, entries }) = read_message(&mut input) else {
        return Ok(());
    };
    let (copy, offered) = (PathBuf::from(copy), BTreeMap::from_iter(entries));
    let mut converse = || {
        let mut replica = Replica::open(&copy)?;
        replica.withdraw_all_but(&offered);
        let answer = replica.make_way(&offered)?;
        write_message(io::stdout(), &answer)?;
        read_message::<SessionState>(&mut input)
            .map_or(Ok(()), |_| replica.record(&offered, &answer))
    };
    converse().context(format!("cannot update {}", copy.display()))
}

struct Replica<'a> {
    root: &'a Path,
    arrived: BTreeMap<OsString, Arrived>,
    _turn: File,
}

impl<'a> Replica<'a> {
    /// Without a record, every file that differs counts as an output.
    fn open(root: &'a Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        let turn = File::create(root.with_added_extension("lock"))?;
        // Some network file systems have no locks.
        let _ = turn.lock();
        let record = fs::read(root.with_added_extension("json")).unwrap_or_default();
        let record: Vec<_> = serde_json::from_slice(&record).unwrap_or_default();
        Ok(Self { root, arrived: BTreeMap::from_iter(record), _turn: turn })
    }

    /// Removes untouched copies of what the project no longer has, children first.
    fn withdraw_all_but(&self, offered: &BTreeMap<OsString, Stamp>) {
        for (name, Arrived { far, .. }) in self.arrived.iter().rev() {
            let path = self.root.join(name);
            let is_gone = offered.get(name).is_none_or(|it| discriminant(it) != discriminant(far));
            if is_gone && Stamp::of(&path).as_ref() == Some(far) {
                // A directory that holds an output stays.
                let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
            }
        }
    }

    fn make_way(&self, offered: &BTreeMap<OsString, Stamp>) -> io::Result<Answer> {
        let mut answer = Answer::default();
        for (name, near) in offered {
            let (path, last) = (self.root.join(name), self.arrived.get(name));
            if let Some(far) = Stamp::of(&path) {
                if far == *near || last.is_some_and(|last| last.near == *near) {
                    continue;
                }
                if far == Stamp::Directory || last.is_none_or(|last| last.far != far) {
                    answer.set_aside.push(self.set_aside(name.as_ref())?.into());
                }
            }
            answer.wanted.push(name.clone());
        }
        Ok(answer)
    }

    fn set_aside(&self, name: &Path) -> io::Result<PathBuf> {
        let mut names =
            (1..u32::MAX).map(|number| name.with_added_extension(format!("~{number}~")));
        let free = names.find(|it| self.root.join(it).symlink_metadata().is_err());
        let free = free.ok_or(io::ErrorKind::AlreadyExists)?;
        fs::rename(self.root.join(name), self.root.join(&free)).map(|()| free)
    }

    fn record(&mut self, offered: &BTreeMap<OsString, Stamp>, answer: &Answer) -> io::Result<()> {
        self.arrived.retain(|name, _| offered.contains_key(name));
        for (name, near) in offered {
            let was_sent = answer.wanted.binary_search(name).is_ok();
            if let Some(far) = Stamp::of(&self.root.join(name)).filter(|it| was_sent || it == near)
            {
                self.arrived.insert(name.clone(), Arrived { near: near.clone(), far });
            }
        }
        let record = serde_json::to_vec(&Vec::from_iter(&self.arrived))?;
        fs::write(self.root.with_added_extension("json"), record)
    }
}
