//! Checks that an ELF program can run on this machine, and lists the libraries that it loads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

use crate::error::{Error, Result};

pub type Environment = BTreeMap<OsString, OsString>;

pub const GLIBC_LOADER: &str = match cfg!(target_arch = "aarch64") {
    true => "/lib/ld-linux-aarch64.so.1",
    false => "/lib64/ld-linux-x86-64.so.2",
};
const OWN_PROGRAM: &str = "/proc/self/exe";

/// The paths of a program's shared libraries, or the reason why the program would not start.
pub fn of(program: &Path, environment: &Environment) -> Result<Vec<PathBuf>> {
    let header = Header::read(program).ok_or_else(|| {
        Error::new("it is a damaged or truncated ELF file").hint("build or copy it again")
    })?;
    let Some(own) = Header::read(Path::new(OWN_PROGRAM)) else {
        return Ok(Vec::new());
    };
    let runs_here = header.machine == own.machine
        || (header.machine == elf::EM_386 && own.machine == elf::EM_X86_64);
    if !runs_here {
        let (target, host) = (architecture(header.machine), architecture(own.machine));
        return Err(Error::new(format!("it is built for {target}, and this machine is {host}"))
            .hint("build it for this machine"));
    }
    if !header.linked {
        return Err(Error::new("it is an object file or a core dump, not a program")
            .hint("link it into a program first"));
    }
    match header.loader {
        Some(loader) if !loader.exists() => {
            Err(Error::new(format!("its loader {} is missing", loader.display()))
                .hint("it was built for another system: build it on this one"))
        }
        // Any other loader is unknown code, which must not run outside the box.
        Some(loader)
            if own.loader.as_ref() == Some(&loader) || loader == Path::new(GLIBC_LOADER) =>
        {
            trace(&loader, program, environment)
        }
        _ => Ok(Vec::new()),
    }
}

/// The path at which the loader would find a library. The library's code does not run.
pub fn locate(name: &str, environment: &Environment) -> Option<PathBuf> {
    // The loader lists a preloaded library too, so list cudabox's own libraries with it added.
    let mut environment = environment.clone();
    environment.insert("LD_PRELOAD".into(), name.into());
    let libraries = of(Path::new(OWN_PROGRAM), &environment).ok()?;
    libraries.into_iter().find(|path| path.ends_with(name))
}

pub fn loader_of(program: &Path) -> Option<PathBuf> {
    Header::read(program)?.loader
}

pub fn is_elf(path: &Path) -> bool {
    Header::read(path).is_some()
}

struct Header {
    machine: elf::Machine,
    /// False for an object file or a core dump.
    linked: bool,
    loader: Option<PathBuf>,
}

impl Header {
    fn read(path: &Path) -> Option<Self> {
        let file = ReadCache::new(File::open(path).ok()?);
        Self::parse::<FileHeader64<Endianness>>(&file)
            .or_else(|| Self::parse::<FileHeader32<Endianness>>(&file))
    }

    fn parse<Elf: FileHeader>(file: &ReadCache<File>) -> Option<Self> {
        let header = Elf::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).ok()?;
        let length = object::ReadRef::len(file).ok()?;
        let mut loader = None;
        for segment in segments {
            let (start, size) = segment.file_range(endian);
            if size > 0 && start.checked_add(size)? > length {
                return None;
            }
            loader = loader.or(segment.interpreter(endian, file).ok()?);
        }
        Some(Self {
            machine: header.e_machine(endian),
            linked: [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian)),
            loader: loader.map(|path| OsStr::from_bytes(path).into()),
        })
    }
}

fn architecture(machine: elf::Machine) -> &'static str {
    match machine {
        elf::EM_X86_64 => "x86-64",
        elf::EM_AARCH64 => "64-bit Arm",
        elf::EM_PPC64 => "POWER",
        elf::EM_RISCV => "RISC-V",
        elf::EM_CUDA => "a GPU only (it is a cubin)",
        _ => "another processor",
    }
}

/// Asks the loader to find the libraries without running the program, as `ldd` does.
fn trace(loader: &Path, program: &Path, environment: &Environment) -> Result<Vec<PathBuf>> {
    let mut command = Command::new(loader);
    // Resolve links, because `$ORIGIN` must be the directory of the real file.
    command.arg(program.canonicalize().unwrap_or_else(|_| program.to_owned()));
    // Pass only these variables. Others, such as LD_AUDIT, make the loader run code, and a
    // project's configuration file may have set them.
    let search =
        environment.iter().filter(|(name, _)| *name == "LD_LIBRARY_PATH" || *name == "LD_PRELOAD");
    command.env_clear().envs(search).env("LD_TRACE_LOADED_OBJECTS", "1");
    let listing = crate::sys::command::output(command).unwrap_or_default();
    parse_trace(&String::from_utf8_lossy(&listing))
}

fn parse_trace(listing: &str) -> Result<Vec<PathBuf>> {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for line in listing.lines().map(str::trim) {
        match line.split_once(" => ") {
            Some((name, "not found")) => missing.push(name.to_owned()),
            Some((_, rest)) => found.extend(rest.rsplit_once(" (").map(|(path, _)| path.into())),
            None if line.contains("' not found") && !line.contains("weak version") => {
                let (_, problem) = line.split_once(": ").unwrap_or(("", line));
                return Err(Error::new(format!("a library is too old for it: {problem}"))
                    .hint("build it on this machine, or put a newer library on LD_LIBRARY_PATH"));
            }
            None => {}
        }
    }
    missing.sort();
    missing.dedup();
    if missing.is_empty() {
        return Ok(found);
    }
    Err(Error::new(format!("it needs {}, which the loader cannot find", missing.join(", ")))
        .hint("add the library's directory to LD_LIBRARY_PATH, or install it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_loaders_listing() {
        let found = "\tlinux-vdso.so.1 (0x7f)\n\tliba.so => /a (b)/liba.so (0x7f)\n";
        let weak = "./app: /lib/liba.so: weak version `A_2' not found (required by ./app)\n";
        assert_eq!(parse_trace(&format!("{weak}{found}")), Ok(vec!["/a (b)/liba.so".into()]));
        for (listing, message) in [
            ("b => not found\na => not found\nb => not found", "it needs a, b, which"),
            ("./app: libc.so.6: version `GLIBC_9' not found", "a library is too old for it: libc"),
        ] {
            assert!(parse_trace(listing).unwrap_err().message.starts_with(message), "{listing}");
        }
    }

    #[test]
    fn mutations_are_accepted_only_if_they_contain_their_whole_segment() {
        // A 64-bit ELF header, a PT_INTERP segment at 64, and that segment's 8 bytes at 120.
        let sample = crate::fuzz::sparse::<128>(&[
            (0, b"\x7fELF\x02\x01\x01"),
            (16, b"\x02\0\x3e\0\x01"),
            (32, b"\x40"),
            (52, b"\x40\0\x38\0\x01"),
            (64, b"\x03"),
            (72, b"\x78"),
            (96, b"\x08"),
            (120, b"/ld.so"),
        ]);
        crate::fuzz::file(&[&sample], |path| {
            let (content, header) = (std::fs::read(path).unwrap(), Header::read(path));
            if content == sample {
                assert_eq!(header.unwrap().loader, Some("/ld.so".into()));
            } else if header.is_some() && content.starts_with(&sample[..64]) {
                let field = |at: usize| u64::from_le_bytes(content[at..at + 8].try_into().unwrap());
                let (start, size) = (u128::from(field(72)), u128::from(field(96)));
                assert!(size == 0 || start + size <= content.len() as u128);
            }
        });
    }
}
