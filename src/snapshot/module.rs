//! The executable and the shared libraries of a process: their unwinding tables and their symbols.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::rc::Rc;

use addr2line::Loader;
use framehop::ExplicitModuleSectionInfo;
use memmap2::{Mmap, MmapMut};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use proc_maps::{MapRange, get_process_maps};
use rustix::process::Pid;

use crate::findings::Frame;
use crate::probe::process;

/// Each file that has been opened, by its device and inode.
#[derive(Default)]
pub struct Modules(HashMap<(u64, u64), Rc<Module>>);

struct Module {
    bytes: Rc<Mmap>,
    /// It stays open, so that its symbols can be read after the process has ended.
    file: Option<File>,
    symbols: OnceCell<Option<Loader>>,
}

/// One range of a module's code, in one process.
pub struct MappedModule {
    pub path: String,
    pub addresses: Range<u64>,
    /// What was added to the file's addresses when it was loaded.
    bias: u64,
    module: Rc<Module>,
}

#[derive(Clone)]
pub struct Section(Rc<Mmap>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get(self.1.clone()).unwrap_or_default()
    }
}

impl Modules {
    pub fn of_process(&mut self, process: Pid) -> Vec<Rc<MappedModule>> {
        let ranges = get_process_maps(process.as_raw_pid()).unwrap_or_default();
        let code = ranges.iter().filter(|range| range.is_exec());
        code.filter_map(|range| self.map(process, range)).map(Rc::new).collect()
    }

    fn map(&mut self, process: Pid, range: &MapRange) -> Option<MappedModule> {
        let path = range.filename()?.display().to_string();
        let (start, size, offset) =
            (range.start() as u64, range.size() as u64, range.offset as u64);
        let module =
            if path == "[vdso]" { copy(process, range)? } else { self.open(process, range)? };
        let file = object::File::parse(&**module.bytes).ok()?;
        let segment = file.segments().find(|segment| {
            let (first, length) = segment.file_range();
            let is_code = segment.permissions().executable();
            is_code && first < offset + size && offset < first + length
        })?;
        let in_file = segment.address().wrapping_sub(segment.file_range().0).wrapping_add(offset);
        let path = path.trim_end_matches(" (deleted)").into();
        Some(MappedModule {
            path,
            addresses: start..start + size,
            bias: start.wrapping_sub(in_file),
            module: module.clone(),
        })
    }

    fn open(&mut self, process: Pid, range: &MapRange) -> Option<Rc<Module>> {
        let (name, executable) = (range.filename()?, PathBuf::from(format!("/proc/{process}/exe")));
        // The link to the executable works even if the program has been rebuilt since it started.
        let path = match executable.read_link().is_ok_and(|target| target == name) {
            true => executable,
            false => {
                PathBuf::from(format!("/proc/{process}/root")).join(name.strip_prefix("/").ok()?)
            }
        };
        let metadata = path.metadata().ok().filter(|it| it.is_file())?;
        let key = (metadata.dev(), metadata.ino());
        if let Some(known) = self.0.get(&key) {
            return Some(known.clone());
        }
        let file = File::open(path).ok()?;
        // SAFETY: a running program has the same file mapped, and could not survive a change.
        let bytes = Rc::new(unsafe { Mmap::map(&file) }.ok()?);
        let module = Rc::new(Module { bytes, file: Some(file), symbols: OnceCell::new() });
        Some(self.0.entry(key).or_insert(module).clone())
    }
}

/// For the kernel's own library, which has no file.
fn copy(process: Pid, range: &MapRange) -> Option<Rc<Module>> {
    let mut bytes = MmapMut::map_anon(range.size()).ok()?;
    let memory = process::memory(process)?;
    memory.read_exact_at(&mut bytes, range.start() as u64).ok()?;
    let bytes = Rc::new(bytes.make_read_only().ok()?);
    Some(Rc::new(Module { bytes, file: None, symbols: OnceCell::new() }))
}

impl MappedModule {
    pub fn for_unwinding(&self) -> framehop::Module<Section> {
        let bytes = &self.module.bytes;
        let file = object::File::parse(&***bytes).ok();
        let find = |name| file.as_ref()?.section_by_name(name);
        let addresses = |name| find(name).map(|it| it.address()..it.address() + it.size());
        let content = |name| {
            let (start, size) = find(name)?.file_range()?;
            Some(Section(bytes.clone(), start as usize..(start + size) as usize))
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: addresses(".text"),
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: addresses(".got"),
            unwind_info: None,
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: content(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: content(".eh_frame_hdr"),
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        framehop::Module::new(self.path.clone(), self.addresses.clone(), self.bias, sections)
    }

    /// The address in the process of a symbol that the module exports.
    pub fn exported(&self, name: &str) -> Option<u64> {
        let file = object::File::parse(&**self.module.bytes).ok()?;
        let symbol =
            file.dynamic_symbols().find(|it| it.name() == Ok(name) && it.is_definition())?;
        Some(symbol.address().wrapping_add(self.bias)).filter(|it| self.addresses.contains(it))
    }

    /// The frames at an address of the process, innermost first. Inlined calls give several.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let address = address.wrapping_sub(self.bias);
        let load = || {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(self.module.file.as_ref()?);
            Loader::new(format!("/proc/self/fd/{descriptor}")).ok()
        };
        let symbols = self.module.symbols.get_or_init(load).as_ref();
        let found = symbols.and_then(|symbols| symbols.find_frames(address).ok());
        let mut frames = found.map(Frame::from_dwarf).unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        // The symbol table has the namespaces, which the debug information may leave out.
        let symbol = symbols.and_then(|symbols| symbols.find_symbol(address));
        if let Some((outermost, symbol)) = frames.last_mut().zip(symbol) {
            outermost.function = Frame::native(Some(symbol), None, None).function;
        }
        frames.into_iter().map(|frame| Frame { module: Some(self.path.clone()), ..frame }).collect()
    }
}
