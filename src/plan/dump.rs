//! Has the driver write a core dump when a kernel faults.

use std::path::Path;

use clap::ValueEnum;
use indicatif::HumanBytes;

use super::PlanInputs;
use super::environment::Variables;
use crate::error::{Error, Result};
use crate::probe::dump::EXTENSION;
use crate::probe::gpu::Release;

/// Where the driver writes it. Unless the user sets this, it goes to the box's `/tmp`, to be kept.
pub const DUMP_FILE: &str = "CUDA_COREDUMP_FILE";
const OWN_DUMP_NAME: &str = "gpu-%p.nvcudmp";
/// What to leave out, and the switch of drivers before CUDA 12.4 that leaves out memory.
const FLAGS: &str = "CUDA_COREDUMP_GENERATION_FLAGS";
const LIGHTWEIGHT: &str = "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Dump {
    /// Registers, locals and code: under a megabyte for a small program
    Small,
    /// All the program's GPU memory too
    Full,
}

impl Dump {
    /// `room` is the free space on the disk that the dump will go to.
    pub(super) fn arrange(
        self,
        wish: &PlanInputs,
        variables: &mut Variables,
        tmp: &Path,
        room: u64,
    ) -> Result<()> {
        variables.set("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1");
        if !wish.sets(DUMP_FILE) {
            variables.set(DUMP_FILE, tmp.join(OWN_DUMP_NAME));
        }
        let skipped = "skip_global_memory,skip_shared_memory,skip_constbank_memory,skip_nonrelocated_elf_images";
        let knows_flags = wish.driver.as_ref().is_none_or(|driver| driver.cuda >= Release(12, 4));
        // Those that the user passes with --env stand. Any left in their shell do not.
        for name in [FLAGS, LIGHTWEIGHT].into_iter().filter(|name| !wish.sets(name)) {
            variables.unset(name);
        }
        match self {
            Self::Small if wish.sets(FLAGS) || wish.sets(LIGHTWEIGHT) => {}
            Self::Small if knows_flags => variables.set(FLAGS, skipped),
            Self::Small => variables.set(LIGHTWEIGHT, "1"),
            Self::Full => return check_room(wish, room),
        }
        Ok(())
    }
}

fn check_room(wish: &PlanInputs, room: u64) -> Result<()> {
    let gpus = wish.gpus.gpus();
    let needed: u64 = gpus
        .iter()
        .flat_map(|gpu| &gpu.facts)
        .flat_map(|it| it.memory)
        .map(|it| it.free.0 << 20)
        .sum();
    if needed <= room {
        return Ok(());
    }
    Err(Error::new("the disk may have no room for a full dump")
        .cause(format!("the program can fill {} of GPU memory", HumanBytes(needed)))
        .cause(format!("the disk has {} free", HumanBytes(room)))
        .hint("a plain --dump still names the kernel, the line and its locals")
        .hint(format!("or name a larger disk: --env {DUMP_FILE}=/DISK/core-%p.{EXTENSION}")))
}
