//! Reads the DWARF line table of GPU code, with NVIDIA's extension for inlined calls.
//!
//! The extension is one instruction. It says that the following rows are inlined, and gives the
//! number of the row that has the call, and the name of the inlined function.

use std::ops::Range;
use std::path::Path;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};

use crate::findings::Frame;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const INLINED_CALL: DwLne = DwLne(0x90);
const ADDRESS_SIZE: u8 = 8;

#[derive(Default)]
pub struct LineTable {
    rows: Vec<Row>,
    /// Each file's path, and its size if the compiler recorded that.
    files: Vec<(String, Option<u64>)>,
}

struct Row {
    addresses: Range<u64>,
    /// A position in [`LineTable::files`].
    file: Option<usize>,
    line: Option<u32>,
    inlined: Option<Inlined>,
}

#[derive(Clone)]
struct Inlined {
    /// A position in [`LineTable::rows`].
    caller: usize,
    symbol: Option<String>,
}

impl LineTable {
    /// Keeps what comes before any damage.
    pub fn parse(section: Bytes, strings: Bytes) -> Self {
        let (mut table, mut offset) = (Self::default(), 0);
        while let Ok(program) =
            DebugLine::from(section).program(DebugLineOffset(offset), ADDRESS_SIZE, None, None)
        {
            let header = program.header();
            let length_size = usize::from(header.format().initial_length_size());
            offset += length_size + header.unit_length();
            // The header ends with the offset at which this program's names start in `strings`.
            let header_end = offset - header.raw_program_buf().len();
            let base =
                section.range_to(..header_end).last_chunk().map(|&it| u32::from_le_bytes(it));
            let names = strings.get(base.unwrap_or(0) as usize..).unwrap_or_default();
            if table.add(program, names).is_err() {
                break;
            }
        }
        table
    }

    /// Innermost first. The outermost frame has no function name.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let innermost = self.rows.iter().position(|row| row.addresses.contains(&address));
        // A call's row comes before the inlined rows. Requiring that keeps damage from looping.
        let caller = |&position: &usize| {
            Some(self.rows[position].inlined.as_ref()?.caller).filter(|&it| it < position)
        };
        let frame = |position: usize| {
            let Row { file, line, inlined, .. } = &self.rows[position];
            let symbol = inlined.as_ref().and_then(|it| it.symbol.as_deref());
            let file = file.and_then(|file| self.files.get(file));
            let frame = Frame::native(symbol, file.map(|it| it.0.as_str()), *line);
            Frame { file_size: file.and_then(|it| it.1), ..frame }
        };
        std::iter::successors(innermost, caller).map(frame).collect()
    }

    fn add(
        &mut self,
        mut program: IncompleteLineProgram<Bytes>,
        names: &[u8],
    ) -> gimli::Result<()> {
        let header = program.header().clone();
        let first_file = self.files.len();
        self.files.extend(files(&header));
        let (mut instructions, mut state) = (header.instructions(), LineRow::new(&header));
        let (mut sequence_start, mut inlined) = (self.rows.len(), None);
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                // Rows are numbered from 1 in each sequence, and 0 means that there is no caller.
                let caller = (operands.read_uleb128()? as usize).checked_sub(1);
                let name = names.get(operands.read_uleb128()? as usize..);
                let name = name.and_then(|it| it.split(|&byte| byte == 0).next());
                inlined = caller.map(|caller| Inlined {
                    caller: sequence_start.saturating_add(caller),
                    symbol: name.map(|name| String::from_utf8_lossy(name).into()),
                });
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }
            if let Some(previous) = self.rows[sequence_start..].last_mut() {
                previous.addresses.end = state.address();
            }
            if state.end_sequence() {
                (sequence_start, inlined) = (self.rows.len(), None);
            } else {
                let file = (state.file_index() as usize).checked_sub(1);
                self.rows.push(Row {
                    addresses: state.address()..state.address(),
                    file: file.and_then(|file| file.checked_add(first_file)),
                    line: state.line().and_then(|line| line.get().try_into().ok()),
                    inlined: inlined.clone(),
                });
            }
            state.reset(&header);
        }
        Ok(())
    }
}

fn files(header: &LineProgramHeader<Bytes>) -> Vec<(String, Option<u64>)> {
    let text = |value: Option<AttributeValue<Bytes>>| match value {
        Some(AttributeValue::String(text)) => text.to_string_lossy().into_owned(),
        _ => String::new(),
    };
    let file = |entry: &gimli::FileEntry<Bytes>| {
        let path = Path::new(&text(entry.directory(header))).join(text(Some(entry.path_name())));
        (path.display().to_string(), Some(entry.size()).filter(|&size| size > 0))
    };
    header.file_names().iter().map(file).collect()
}
