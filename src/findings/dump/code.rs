//! Finds the function, the line and the instruction at an address in a dump's GPU code.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::lines::{Bytes, LineTable};
use crate::findings::Frame;
use crate::findings::names::{qualified, unqualified};

/// The bit of `st_other` that marks a kernel.
const IS_KERNEL: u8 = 0x10;
/// From Volta on, an instruction has this size, and its low 12 bits are its operation.
const INSTRUCTION_SIZE: u64 = 16;

#[derive(Clone, Copy)]
pub enum Instruction {
    Trap = 0x95c,
    Barrier = 0xb1d,
    /// At these two, a warp's threads wait for one another.
    WarpSync = 0x948,
    Reconverge = 0x941,
}

pub struct Code<'a> {
    images: Vec<Image<'a>>,
    /// By its address, each section of code: its bytes, and its position in `images`.
    sections: BTreeMap<u64, (&'a [u8], usize)>,
}

struct Image<'a> {
    file: ElfFile64<'a, object::LittleEndian>,
    debug_info: OnceCell<(LineTable, Option<addr2line::Context<Bytes<'a>>>)>,
}

struct Function<'a> {
    address: u64,
    size: u64,
    symbol: &'a str,
    is_kernel: bool,
}

impl<'a> Code<'a> {
    pub fn new(images: &[&'a [u8]]) -> Self {
        let files = images.iter().filter_map(|&image| ElfFile64::parse(image).ok());
        let images: Vec<_> =
            files.map(|file| Image { file, debug_info: OnceCell::new() }).collect();
        let mut sections = BTreeMap::new();
        for (position, image) in images.iter().enumerate() {
            // A function that was never loaded has the address 0.
            let code = image
                .file
                .sections()
                .filter(|it| it.kind() == SectionKind::Text && it.address() != 0);
            sections
                .extend(code.filter_map(|it| Some((it.address(), (it.data().ok()?, position)))));
        }
        Self { images, sections }
    }

    /// The frames at an address, innermost first. There are several if calls were inlined.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Some((image, _)) = self.find(address) else { return Vec::new() };
        let (lines, context) = image.debug_info.get_or_init(|| image.read_debug_info());
        // `-G` describes inlined calls in the standard way, and `-lineinfo` in the line table.
        let found = context.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok());
        let mut frames = found.map(Frame::from_dwarf).unwrap_or_default();
        if frames.len() < 2 {
            frames = lines.frames(address);
        }
        let symbol = self.function(address).map(|function| function.symbol);
        // A function in a kernel's own section is named `$KERNEL$FUNCTION`.
        let name = symbol.and_then(|it| it.rsplit('$').next()).map(qualified);
        match frames.last_mut() {
            Some(outermost) => outermost.function = name,
            None => frames.push(Frame { function: name, ..Frame::default() }),
        }
        frames
    }

    /// The address of the kernel whose code has this address. There is none for a function that was
    /// compiled separately, since any kernel may call that.
    pub fn kernel_at(&self, address: u64) -> Option<u64> {
        self.functions(address).find(|function| function.is_kernel).map(|kernel| kernel.address)
    }

    pub fn kernel_name(&self, address: u64) -> Option<String> {
        let kernel = self.functions(address).find(|function| function.is_kernel)?;
        Some(unqualified(&qualified(kernel.symbol)).into())
    }

    /// Whether `later` is in the same function as `earlier`, and not before it.
    pub fn is_shortly_after(&self, later: u64, earlier: u64) -> bool {
        let start = |address| self.function(address).map(|function| function.address);
        later >= earlier && start(later).is_some() && start(later) == start(earlier)
    }

    /// The address of such an instruction, if a thread at `pc` is at it or has just executed it.
    pub fn find_near(&self, pc: u64, instruction: Instruction) -> Option<u64> {
        [pc, pc.saturating_sub(INSTRUCTION_SIZE)]
            .into_iter()
            .find(|&it| self.is_at(it, instruction))
    }

    pub fn is_at(&self, address: u64, instruction: Instruction) -> bool {
        let bytes = self.find(address).and_then(|(_, bytes)| bytes.first_chunk());
        bytes.is_some_and(|&bytes| u16::from_le_bytes(bytes) & 0xfff == instruction as u16)
    }

    /// The image that has an address, and the code from that address on.
    fn find(&self, address: u64) -> Option<(&Image<'a>, &'a [u8])> {
        let (start, &(bytes, image)) = self.sections.range(..=address).next_back()?;
        let rest = bytes.get(usize::try_from(address - start).ok()?..)?;
        (!rest.is_empty()).then(|| (&self.images[image], rest))
    }

    fn function(&self, address: u64) -> Option<Function<'a>> {
        self.functions(address).min_by_key(|function| function.size)
    }

    /// A kernel's range includes the functions that only it calls, so there can be two.
    fn functions(&self, address: u64) -> impl Iterator<Item = Function<'a>> {
        let symbols = self.find(address).into_iter().flat_map(|(image, _)| image.file.symbols());
        let has_address =
            move |start: u64, size| address.checked_sub(start).is_some_and(|it| it < size);
        let symbols = symbols.filter(move |it| {
            it.kind() == SymbolKind::Text && has_address(it.address(), it.size())
        });
        symbols.filter_map(|symbol| {
            Some(Function {
                address: symbol.address(),
                size: symbol.size(),
                symbol: symbol.name().ok()?,
                is_kernel: symbol.elf_symbol().st_other.0 & IS_KERNEL != 0,
            })
        })
    }
}

impl<'a> Image<'a> {
    fn read_debug_info(&self) -> (LineTable, Option<addr2line::Context<Bytes<'a>>>) {
        let section = |name: &str| {
            let bytes = self.file.section_by_name(name).and_then(|section| section.data().ok());
            EndianSlice::new(bytes.unwrap_or_default(), LittleEndian)
        };
        let dwarf = Dwarf::load(|id| Ok::<_, gimli::Error>(section(id.name())));
        let lines = LineTable::parse(section(".debug_line"), section(".debug_str"));
        (lines, dwarf.and_then(addr2line::Context::from_dwarf).ok())
    }
}
