//! GPU core dumps on disk.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::elf::{EM_CUDA, ET_CORE, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef};
use rustix::fs::{Access, access};

use crate::error::{Context, Error, Result};
use crate::sys::fs::entries;

pub const EXTENSION: &str = "nvcudmp";

/// cuda-gdb would crash on some of what this refuses, and misreport the rest.
pub fn check(path: &Path) -> Result<()> {
    let failure = format!("cannot open {}", path.display());
    let refusal = |why: &str, hint: &str| Err(Error::new(&failure).cause(why).hint(hint));
    const MAKE_ONE: &str = "`cudabox run --dump COMMAND` makes one when a kernel faults";
    if !path.metadata().context(&failure).map_err(|it| it.hint(MAKE_ONE))?.is_file() {
        return refusal("it is not a regular file", "name the dump itself");
    }
    let file = ReadCache::new(
        File::open(path).context(&failure).map_err(|it| it.hint("ask its owner for a copy"))?,
    );
    let header = FileHeader64::<LittleEndian>::parse(&file)
        .ok()
        .filter(|it| it.e_type(LittleEndian) == ET_CORE);
    let Some(header) = header else {
        return refusal("it is not a GPU core dump", MAKE_ONE);
    };
    if header.e_machine(LittleEndian) != EM_CUDA {
        return refusal(
            "it is the core dump of a process, not of a GPU",
            "open it with `gdb PROGRAM FILE`",
        );
    }
    let is_whole = header.section_headers(LittleEndian, &file).is_ok_and(|sections| {
        let mut ranges = sections.iter().filter_map(|section| section.file_range(LittleEndian));
        !sections.is_empty()
            && ranges.all(|(start, size)| Ok(start.saturating_add(size)) <= (&file).len())
    });
    match is_whole {
        true => Ok(()),
        false => refusal(
            "it is truncated",
            "the disk may have filled, or a copy broken off: make it again",
        ),
    }
}

/// The driver would say nothing if it could not write its dump.
pub fn check_place(file: &Path) -> Result<()> {
    let directory = file.parent().unwrap_or(file);
    access(directory, Access::WRITE_OK | Access::EXEC_OK)
        .context(format!("cannot write a dump in {}", directory.display()))
        .map_err(|error| error.hint("have CUDA_COREDUMP_FILE name a file in a directory of yours"))
}

/// The dumps written in these directories since some time, oldest first.
pub fn find(directories: impl IntoIterator<Item = PathBuf>, since: SystemTime) -> Vec<PathBuf> {
    let written = |file: &PathBuf| file.metadata().and_then(|it| it.modified()).ok();
    let is_dump =
        |file: &PathBuf| file.extension().is_some_and(|it| it == EXTENSION) || check(file).is_ok();
    let files = directories.into_iter().flat_map(entries);
    let mut dumps: Vec<_> =
        files.filter(|file| written(file) >= Some(since) && is_dump(file)).collect();
    dumps.sort_by_cached_key(written);
    dumps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_mutations() {
        let dump = include_bytes!("../../tests/fixtures/out_of_bounds.nvcudmp");
        crate::fuzz::file(&[&dump[..256]], |path| {
            assert!(check(path).err().is_none_or(|it| !it.hints.is_empty()))
        });
    }
}
