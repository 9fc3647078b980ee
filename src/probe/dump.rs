//! Finds GPU core dumps on disk, and checks that they are complete.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::LittleEndian;
use object::elf::{EM_CUDA, ET_CORE, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use rustix::fs::{Access, access};

use crate::error::{Context, Error, Result};
use crate::sys::fs::entries;

pub const EXTENSION: &str = "nvcudmp";

/// Checks that a file is a complete GPU core dump. On other files, cuda-gdb crashes or gives a
/// misleading error.
pub fn check(path: &Path) -> Result<()> {
    open(path).map(drop)
}

/// Like [`check`], and returns the file's bytes. Its section headers alone can be 100 MB.
pub fn open(path: &Path) -> Result<Mmap> {
    let failure = format!("cannot open {}", path.display());
    let refusal = |why: &str, hint: &str| Err(Error::new(&failure).cause(why).hint(hint));
    const MAKE_ONE: &str = "`cudabox run --dump COMMAND` makes one when a kernel faults";
    if !path.metadata().context(&failure).map_err(|it| it.hint(MAKE_ONE))?.is_file() {
        return refusal("it is not a regular file", "give the path of the dump file");
    }
    let file =
        File::open(path).context(&failure).map_err(|it| it.hint("ask its owner for a copy"))?;
    // SAFETY: the driver only appends to a dump, so the mapped bytes stay valid.
    let file = unsafe { Mmap::map(&file) }.context(&failure)?;
    let header = FileHeader64::<LittleEndian>::parse(&*file)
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
    let is_complete = header.section_headers(LittleEndian, &*file).is_ok_and(|sections| {
        let mut ranges = sections.iter().filter_map(|section| section.file_range(LittleEndian));
        !sections.is_empty()
            && ranges.all(|(start, size)| start.saturating_add(size) <= file.len() as u64)
    });
    match is_complete {
        true => Ok(file),
        false => refusal(
            "it is truncated",
            "the disk may have been full, or a copy was interrupted: make the dump again",
        ),
    }
}

/// Checks that a dump can be written at `file`. The driver does not report a failed write.
pub fn check_place(file: &Path) -> Result<()> {
    let directory = file.parent().unwrap_or(file);
    access(directory, Access::WRITE_OK | Access::EXEC_OK)
        .context(format!("cannot write a dump in {}", directory.display()))
        .map_err(|error| {
            error.hint("set CUDA_COREDUMP_FILE to a file in a directory that you can write")
        })
}

/// The dumps in these directories, oldest first.
pub fn find(directories: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let is_dump =
        |file: &PathBuf| file.extension().is_some_and(|it| it == EXTENSION) || check(file).is_ok();
    let mut dumps: Vec<_> = directories.into_iter().flat_map(entries).filter(is_dump).collect();
    dumps.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
    dumps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_are_accepted_only_if_they_are_complete_gpu_dumps() {
        // A 64-bit ELF header, one section header at 64, and that section's 8 bytes at 128.
        let sample = crate::fuzz::sparse::<136>(&[
            (0, b"\x7fELF\x02\x01\x01"),
            (16, b"\x04\0\xbe\0\x01"),
            (40, b"\x40"),
            (58, b"\x40\0\x01"),
            (68, b"\x01"),
            (88, b"\x80"),
            (96, b"\x08"),
        ]);
        crate::fuzz::file(&[&sample], |path| {
            let (content, result) = (std::fs::read(path).unwrap(), check(path));
            if sample.starts_with(&content) {
                assert_eq!(result.is_ok(), content == sample);
            } else if result.is_ok() {
                assert_eq!(content[16..20], sample[16..20], "not ET_CORE and EM_CUDA");
            }
        });
    }
}
