//! Lists the GPU code that nvcc has embedded in a program.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache, ReadRef};

use super::gpu::{Capability, Release};

/// One compiled form of one source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub target: Capability,
    pub form: Form,
    pub reach: Reach,
    /// Built with `-G`.
    pub debuggable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Machine code (SASS).
    Machine,
    /// PTX, which the driver compiles. The driver must support at least this CUDA release.
    Ptx(Release),
}

/// Which GPUs the code runs on, besides its target. The target's suffix decides this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No suffix, as in `sm_90`: later GPUs of the same major version, or any later GPU for PTX.
    Usual,
    /// `sm_100f`: later GPUs of the same major version.
    Family,
    /// `sm_90a`: no other GPU.
    Exact,
}

impl Code {
    pub fn runs_on(&self, gpu: Capability, driver: Release) -> bool {
        let is_family = gpu.0 == self.target.0 && gpu >= self.target;
        match (self.form, self.reach) {
            (Form::Ptx(release), _) if release > driver => false,
            (_, Reach::Exact) => gpu == self.target,
            (Form::Ptx(_), Reach::Usual) => gpu >= self.target,
            _ => is_family,
        }
    }
}

/// The program's GPU code. The list is empty if the program has no kernels, or if the code's format
/// is unknown.
pub fn of(program: &Path) -> Vec<Code> {
    let read = || {
        let file = ReadCache::new(File::open(program).ok()?);
        let elf = object::File::parse(&file).ok()?;
        let (start, size) = elf.section_by_name(".nv_fatbin")?.file_range()?;
        let entries = entries(file.range(start, size))?;
        // nvcc embeds empty code even for a file that has no kernel. So look for signs of a real
        // kernel: a launch stub among the symbols, or a function's section in the GPU code.
        let contains = |bytes: &[u8], text: &[u8]| memchr::memmem::find(bytes, text).is_some();
        let names = elf.section_by_name(".strtab").and_then(|names| names.data().ok());
        let has_a_function = |&(_, at, size): &Entry| {
            file.read_bytes_at(start + at, size.min(1 << 16))
                .is_ok_and(|it| contains(it, b".text."))
        };
        let has_kernels = names.is_some_and(|names| contains(names, b"__device_stub__"))
            || entries.iter().any(has_a_function);
        has_kernels.then(|| entries.into_iter().map(|(code, ..)| code).collect())
    };
    read().unwrap_or_default()
}

/// The code, and the offset and size of its bytes in the section.
type Entry = (Code, u64, u64);

/// Parses `.nv_fatbin`: a sequence of fat binaries, each with a header and a sequence of entries.
fn entries<'a>(section: impl ReadRef<'a>) -> Option<Vec<Entry>> {
    const MAGIC: u64 = 0xba55_ed50;
    // Reads a little-endian integer of `width` bytes.
    let number = |at: u64, width: u64| {
        let bytes = section.read_bytes_at(at, width).ok()?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    let (mut entries, mut at) = (Vec::new(), 0);
    while number(at, 4) == Some(MAGIC) {
        let first = at + number(at + 6, 2)?.max(16);
        let end = first.checked_add(number(at + 8, 8)?).filter(|&end| Ok(end) <= section.len())?;
        at = first;
        while at < end {
            let field = |offset, width| number(at + offset, width);
            let (header, size) = (field(4, 4)?.max(48), field(8, 8)?);
            let (target, flags) = (field(28, 4)? as u32, field(40, 8)?);
            let form = match field(0, 2)? {
                // Add 4 to get the CUDA release: PTX 8.4 needs CUDA 12.4.
                1 => Some(Form::Ptx(Release(field(26, 2)? as u32 + 4, field(24, 2)? as u32))),
                2 => Some(Form::Machine),
                _ => None,
            };
            let reach = match flags >> 20 & 3 {
                0 => Reach::Usual,
                1 => Reach::Exact,
                _ => Reach::Family,
            };
            let (target, debuggable) = (Capability(target / 10, target % 10), flags & 2 != 0);
            let payload = at + header;
            entries
                .extend(form.map(|form| (Code { target, form, reach, debuggable }, payload, size)));
            at = payload.checked_add(size).filter(|&next| next <= end)?;
        }
    }
    // If unknown data follows, it may be the code that the GPU needs, so the list is unreliable.
    number(at, 4).is_none_or(|word| word == 0).then_some(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_only_on_compatible_gpus() {
        let ptx = Form::Ptx(Release(12, 4));
        for (form, reach, gpu, driver, runs) in [
            (Form::Machine, Reach::Usual, (8, 9), 12, true),
            (Form::Machine, Reach::Usual, (8, 0), 12, false),
            (Form::Machine, Reach::Usual, (9, 0), 12, false),
            (Form::Machine, Reach::Exact, (8, 9), 12, false),
            (ptx, Reach::Usual, (12, 0), 13, true),
            (ptx, Reach::Usual, (7, 5), 13, false),
            (ptx, Reach::Usual, (9, 0), 11, false),
            (ptx, Reach::Family, (9, 0), 13, false),
            (ptx, Reach::Exact, (8, 6), 13, true),
        ] {
            let code = Code { target: Capability(8, 6), form, reach, debuggable: true };
            let answer = code.runs_on(Capability(gpu.0, gpu.1), Release(driver, 4));
            assert_eq!(answer, runs, "{code:?} on {gpu:?}");
        }
    }

    #[test]
    fn entries_of_mutations_stay_inside_the_section() {
        // One fat binary, with 8 bytes of machine code for 8.6 that was built with -G.
        let sample = crate::fuzz::sparse::<88>(&[
            (0, b"\x50\xed\x55\xba\x01\0\x10\0\x48"),
            (16, b"\x02\0\x01\x01\x40\0\0\0\x08"),
            (44, b"\x56"),
            (56, b"\x13"),
        ]);
        let code = Code {
            target: Capability(8, 6),
            form: Form::Machine,
            reach: Reach::Usual,
            debuggable: true,
        };
        assert_eq!(entries(&sample[..]), Some(vec![(code, 80, 8)]));
        crate::fuzz::bytes(&[&sample, &sample.repeat(2)], |section| {
            assert!(
                entries(section)
                    .iter()
                    .flatten()
                    .all(|(_, at, size)| at + size <= section.len() as u64)
            );
        });
    }
}
