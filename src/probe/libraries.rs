//! Whether an ELF program suits this machine, and the shared libraries that it loads.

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

/// The libraries of a program, or why it would not start.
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
        let (theirs, ours) = (architecture(header.machine), architecture(own.machine));
        return Err(Error::new(format!("it is built for {theirs}, and this machine is {ours}"))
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
        // Asking any other loader would run the program's own code before the user says so.
        Some(loader)
            if own.loader.as_ref() == Some(&loader) || loader == Path::new(GLIBC_LOADER) =>
        {
            trace(&loader, program, environment)
        }
        _ => Ok(Vec::new()),
    }
}

/// Where the loader finds a library, without loading it.
pub fn locate(name: &str, environment: &Environment) -> Option<PathBuf> {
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
        elf::EM_CUDA => "a GPU alone (a cubin)",
        _ => "another processor",
    }
}

/// Has the loader resolve the libraries without running the program, as `ldd` does.
fn trace(loader: &Path, program: &Path, environment: &Environment) -> Result<Vec<PathBuf>> {
    let mut command = Command::new(loader);
    // `$ORIGIN` is the real directory, not that of a link.
    command.arg(program.canonicalize().unwrap_or_else(|_| program.to_owned()));
    // Others, such as LD_AUDIT, would run code here, and a project's file may have set them.
    let search =
        environment.iter().filter(|(name, _)| *name == "LD_LIBRARY_PATH" || *name == "LD_PRELOAD");
    command.env_clear().envs(search).env("LD_TRACE_LOADED_OBJECTS", "1");
    let listing = crate::sys::command::output(command).unwrap_or_default();

    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for line in String::from_utf8_lossy(&listing).lines().map(str::trim) {
        match line.split_once(" => ") {
            Some((name, "not found")) => missing.push(name.to_owned()),
            Some((_, place)) => found.extend(place.rsplit_once(" (").map(|(path, _)| path.into())),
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
    fn survives_mutations() {
        let program = std::fs::read("/bin/sh").unwrap();
        crate::fuzz::file(&[&program[..1024]], |path| {
            assert!(!is_elf(path) || std::fs::read(path).unwrap().starts_with(b"\x7fELF"));
        });
    }
}
