//! Makes the driver write a core dump if a kernel of a workload faults, and finds that dump.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use indicatif::HumanBytes;

use crate::config::TmpChoice;
use crate::error::{Error, Result};
use crate::launch::{Invocation, Launch};
use crate::monitor;
use crate::plan::Workload;
use crate::probe::dump::{self, EXTENSION};
use crate::probe::gpu::Release;
use crate::probe::storage;
use crate::probe::tmp::TMP;
use crate::select::gpu::{ChosenGpus, GpuStatus};
use crate::session::Outcome;
use crate::sys::fs::entries;

pub const FILE: &str = "CUDA_COREDUMP_FILE";
/// The variable that says what to leave out of a dump.
const FLAGS: &str = "CUDA_COREDUMP_GENERATION_FLAGS";
/// Before CUDA 12.4, this variable leaves out the GPU's memory.
const LIGHTWEIGHT: &str = "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP";
const SMALL_FLAGS: &str =
    "skip_global_memory,skip_shared_memory,skip_constbank_memory,skip_nonrelocated_elf_images";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DumpSize {
    /// Registers, locals and code: under a megabyte for a small program
    Small,
    /// Those, and all of the program's GPU memory
    Full,
}

/// Where one session's dumps will be.
pub enum Dumps {
    /// Among the session's artifacts: the result files that are kept after the session.
    Artifacts,
    /// In a directory of the host that the user has chosen. Other sessions may write there too, so
    /// this session's dumps have a prefix until they are collected.
    Prefixed { directory: PathBuf, prefix: String },
    /// The user has sent the dumps to a pipe, or to a place that only the box can see.
    Elsewhere,
}

impl Dumps {
    /// Adds to `workload` the variables that make the driver write dumps.
    pub fn enable(launch: &Launch, size: DumpSize, workload: &mut Workload) -> Result<Self> {
        let settings = &launch.invocation.settings;
        let (survey, gpus) = launch.expected_gpus()?;
        let (dumps, file) = Self::choose_place(launch)?;
        workload.has_artifacts = matches!(dumps, Self::Artifacts);
        let variables = &mut workload.variables;
        variables.push(("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", Some("1".into())));
        // The driver aborts the process after a dump, which would lose Python's buffered output.
        variables.push(("PYTHONUNBUFFERED", Some("1".into())));
        variables.extend(file.map(|file| (FILE, Some(file.into()))));

        // A value that the user passes with --env is kept. A value from their shell is removed.
        let not_passed: Vec<_> =
            [FLAGS, LIGHTWEIGHT].into_iter().filter(|it| !settings.sets(it)).collect();
        variables.extend(not_passed.iter().map(|&name| (name, None)));
        let knows_flags = survey.machine.driver.is_none_or(|driver| driver.cuda >= Release(12, 4));
        match size {
            // The user has set one of the two variables, and so has chosen what to leave out.
            DumpSize::Small if not_passed.len() < 2 => {}
            DumpSize::Small if knows_flags => variables.push((FLAGS, Some(SMALL_FLAGS.into()))),
            DumpSize::Small => variables.push((LIGHTWEIGHT, Some("1".into()))),
            DumpSize::Full => match &dumps {
                Self::Prefixed { directory, .. } => check_room(&gpus, directory)?,
                _ => check_room(&gpus, &storage::store_root()?.path)?,
            },
        }
        Ok(dumps)
    }

    /// Chooses where the dumps go. Also returns the new value of [`FILE`], if it must change.
    fn choose_place(launch: &Launch) -> Result<(Self, Option<PathBuf>)> {
        let invocation = launch.invocation;
        let chosen = invocation.environment.get(OsStr::new(FILE));
        let Some(chosen) = chosen.filter(|_| invocation.settings.sets(FILE)) else {
            let file = launch.directories().artifacts.join(monitor::dump_name("%p"));
            return Ok((Self::Artifacts, Some(file)));
        };
        let file = invocation.cwd.join(chosen);
        let is_pipe =
            chosen.as_bytes().starts_with(b"|") || file.metadata().is_ok_and(|it| !it.is_file());
        let on_host = path_on_host(invocation, &file).filter(|_| !is_pipe);
        let Some((on_host, name)) = on_host.as_ref().zip(file.file_name()) else {
            return Ok((Self::Elsewhere, None));
        };
        dump::check_place(on_host)?;
        let prefix = format!("{}.", launch.info.id);
        let prefixed = file.with_file_name([prefix.as_ref(), name].join(OsStr::new("")));
        Ok((Self::Prefixed { directory: on_host.with_file_name(""), prefix }, Some(prefixed)))
    }

    /// The session's dumps, or `None` if there is no place to search. Call this even if the session
    /// has failed, so that the prefix is removed from every dump's name.
    pub fn collect(self, outcome: Option<&Outcome>) -> Option<Vec<PathBuf>> {
        match self {
            Self::Artifacts => Some(dump::find(outcome?.artifacts.clone())),
            Self::Prefixed { directory, prefix } => {
                let remove_prefix = |file: PathBuf| {
                    let name = file.file_name()?.as_bytes().strip_prefix(prefix.as_bytes())?;
                    let wanted = directory.join(OsStr::from_bytes(name));
                    Some(if fs::rename(&file, &wanted).is_ok() { wanted } else { file })
                };
                Some(entries(&directory).into_iter().filter_map(remove_prefix).collect())
            }
            Self::Elsewhere => None,
        }
    }
}

/// The host's path of a file that the box sees at `path`, if the host has that file.
fn path_on_host(invocation: &Invocation, path: &Path) -> Option<PathBuf> {
    let in_mount = invocation.settings.mounts.iter().rev().find_map(|mount| {
        let rest = path.strip_prefix(mount.target.as_ref().unwrap_or(&mount.source)).ok()?;
        Some(mount.source.join(rest))
    });
    let is_hosts = match path.starts_with(TMP) {
        true => invocation.settings.tmp != Some(TmpChoice::Private),
        false => !invocation.has_image(),
    };
    let is_in_project = invocation.has_image() && path.starts_with(invocation.project());
    in_mount.or_else(|| (is_hosts || is_in_project).then(|| path.into()))
}

fn check_room(gpus: &ChosenGpus, directory: &Path) -> Result<()> {
    let usable_bytes = |status: &GpuStatus| {
        // A GPU that has no figure, such as DGX Spark's, shares the host's memory.
        let Some(memory) = status.gpu.facts.as_ref().ok()?.memory else {
            let host = rustix::system::sysinfo();
            return Some(host.totalram * u64::from(host.mem_unit));
        };
        // If another session holds the GPU, it may release its memory before the program starts. So
        // count all of the memory. The shift converts MiB to bytes.
        Some(if status.leased.is_some() { memory.total.0 } else { memory.free.0 } << 20)
    };
    let needed: u64 = gpus.statuses().iter().filter_map(usable_bytes).sum();
    let room = storage::free_bytes(directory);
    if needed <= room {
        return Ok(());
    }
    Err(Error::new("the disk may have no room for a full dump")
        .cause(format!("the program can fill {} of GPU memory", HumanBytes(needed)))
        .cause(format!("the disk has {} free", HumanBytes(room)))
        .hint("a plain --dump still names the kernel, the line and its locals")
        .hint(format!("or name a larger disk: --env {FILE}=/DISK/core-%p.{EXTENSION}")))
}
