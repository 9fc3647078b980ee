//! The tables of a dump, as NVIDIA's `cudacoredump.h` lays them out.
//!
//! A dump is an ELF file with one section for each table. A section's `sh_link` and `sh_info` give
//! the table and the row that it belongs to: lanes to a warp, warps to a block, and so on. Newer
//! drivers append fields to a row, so each section states the size of its rows.

use std::collections::HashMap;

use object::LittleEndian as Le;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use super::exception::Exception;
use crate::findings::Index;

const RELOCATED_IMAGE: u32 = 0x8000_0007;
const BACKTRACE: u32 = 0x8000_0008;
const MULTIPROCESSORS: u32 = 0x8000_000b;
const GRIDS: u32 = 0x8000_000c;
const LANES: u32 = 0x8000_000f;

pub struct Tables<'a> {
    /// The GPU's code: ELF files whose addresses are those on the GPU.
    pub images: Vec<&'a [u8]>,
    pub grids: Vec<Grid>,
    pub warps: Vec<Warp<'a>>,
    /// Each multiprocessor's exception and its instruction, which outlast the warp that faulted.
    pub exited_faults: Vec<(Exception, Option<u64>)>,
    /// By the section of a warp's lanes, and a lane's row in it. Empty backtraces are left out.
    backtraces: HashMap<(u32, u32), Table<'a>>,
}

/// One launch of a kernel that had not ended. Its row has the ID of a host thread too, but that is
/// the thread which wrote the dump.
pub struct Grid {
    pub id: GridId,
    /// The address of the kernel.
    pub entry: u64,
}

/// A device's row, and the number of a grid on that device.
pub type GridId = (u32, u64);

pub struct Warp<'a> {
    pub grid: GridId,
    pub block: Index,
    pub error_pc: Option<u64>,
    /// It has stopped at a breakpoint or a trap.
    pub is_broken: bool,
    active_lanes: u32,
    lanes: Table<'a>,
    lanes_section: u32,
}

/// One thread of a warp.
#[derive(Clone, Copy)]
pub struct Lane {
    pub pc: u64,
    pub thread: Index,
    pub exception: Exception,
    number: u32,
    row: u32,
}

#[derive(Clone, Copy)]
struct Table<'a> {
    bytes: &'a [u8],
    row_size: usize,
}

#[derive(Clone, Copy)]
struct Row<'a>(&'a [u8]);

impl<'a> Tables<'a> {
    /// Returns `None` if the file is damaged.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let sections = FileHeader64::<Le>::parse(file).ok()?.section_headers(Le, file).ok()?;
        let table = |section: &SectionHeader64<Le>| {
            let row_size = usize::try_from(section.sh_entsize(Le)).ok()?.max(1);
            Some(Table { bytes: section.data(Le, file).ok()?, row_size })
        };
        let owner = |section: &SectionHeader64<Le>| {
            let owner = sections.get(section.sh_link(Le) as usize)?;
            Some((owner, table(owner)?.rows().nth(section.sh_info(Le) as usize)?))
        };
        let mut tables = Self {
            images: Vec::new(),
            grids: Vec::new(),
            warps: Vec::new(),
            exited_faults: Vec::new(),
            backtraces: HashMap::new(),
        };
        for (number, section) in (0..).zip(sections) {
            match section.sh_type(Le).0 {
                RELOCATED_IMAGE => {
                    let image = table(section)?.bytes;
                    tables.images.push(image.starts_with(b"\x7fELF").then_some(image)?);
                }
                BACKTRACE if section.sh_size(Le) > 0 => {
                    let lane = (section.sh_link(Le), section.sh_info(Le));
                    tables.backtraces.insert(lane, table(section)?);
                }
                // Drivers before 555 do not write these fields.
                MULTIPROCESSORS => {
                    tables.exited_faults.extend(table(section)?.rows().filter_map(|row| {
                        let exception = Exception(row.u32(8)?);
                        (exception != Exception::NONE).then(|| (exception, row.u64_if(16, 12)))
                    }))
                }
                GRIDS => {
                    for row in table(section)?.rows() {
                        tables.grids.push(Grid {
                            id: (section.sh_info(Le), row.u64(0)?),
                            entry: row.u64(24)?,
                        });
                    }
                }
                LANES => {
                    let (warps, warp) = owner(section)?;
                    let (blocks, block) = owner(warps)?;
                    let (multiprocessors, _) = owner(blocks)?;
                    tables.warps.push(Warp {
                        grid: (multiprocessors.sh_info(Le), block.u64(0)?),
                        block: block.index(8)?,
                        error_pc: warp.u64_if(0, 24),
                        is_broken: warp.u32(20)? != 0,
                        active_lanes: warp.u32(16)?,
                        lanes: table(section)?,
                        lanes_section: number,
                    });
                }
                _ => {}
            }
        }
        Some(tables)
    }

    /// Innermost first.
    pub fn return_addresses(&self, warp: &Warp, lane: &Lane) -> Vec<u64> {
        let rows = self.backtraces.get(&(warp.lanes_section, lane.row)).into_iter();
        let rows = rows.flat_map(|table| table.rows());
        let mut calls: Vec<_> = rows.filter_map(|row| row.u32(16).zip(row.u64(8))).collect();
        calls.sort_unstable();
        calls.into_iter().map(|(_level, address)| address).collect()
    }
}

impl Warp<'_> {
    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        (0..).zip(self.lanes.rows()).filter_map(|(position, row)| {
            Some(Lane {
                pc: row.u64(0)?,
                number: row.u32(16)?,
                thread: row.index(20)?,
                exception: Exception(row.u32(32)?),
                row: position,
            })
        })
    }

    /// Whether the warp is executing this lane, and not another branch.
    pub fn is_active(&self, lane: &Lane) -> bool {
        self.active_lanes.checked_shr(lane.number).is_some_and(|bits| bits & 1 == 1)
    }
}

impl<'a> Table<'a> {
    fn rows(self) -> impl Iterator<Item = Row<'a>> {
        self.bytes.chunks_exact(self.row_size).map(Row)
    }
}

/// Each method takes the offset of a field, and returns `None` if the row ends before that field.
impl Row<'_> {
    fn u32(self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(offset..)?.first_chunk()?))
    }

    fn u64(self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.get(offset..)?.first_chunk()?))
    }

    /// For a field that is valid only if the field at `flag` is not 0.
    fn u64_if(self, offset: usize, flag: usize) -> Option<u64> {
        self.u64(offset).filter(|_| self.u32(flag).is_some_and(|flag| flag != 0))
    }

    fn index(self, offset: usize) -> Option<Index> {
        Some(Index([self.u32(offset)?, self.u32(offset + 4)?, self.u32(offset + 8)?]))
    }
}
