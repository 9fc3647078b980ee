//! Reads a GPU core dump: which kernel failed or is running, where, and in which threads.
//!
//! cuda-gdb could do this, but it takes longer, shows only one inlined call, and presents the state
//! of a warp as the state at its fault even when the warp has since moved on.

mod code;
mod exception;
mod lines;
mod tables;

use std::collections::BTreeMap;

use self::code::{Code, Instruction};
use self::exception::Exception;
use self::tables::{Lane, Tables, Warp};
use super::model::{Role, TRAPPED};
use super::{Finding, Frame, Kind};
use crate::error::{Error, Result};

/// A kernel that failed, or one that was running. A running kernel has [`Kind::Hang`].
#[derive(Clone, Debug)]
pub struct KernelState {
    pub finding: Finding,
    /// False if the kernel had ended, or may have. The host may then be anywhere.
    pub is_on_gpu: bool,
}

/// The kernel that failed, or else all that were running.
pub fn read(file: &[u8]) -> Result<Vec<KernelState>> {
    let tables = Tables::parse(file).ok_or_else(|| {
        Error::new("the dump is damaged").hint("if it is a copy, make or copy it again")
    })?;
    let dump = Dump { code: Code::new(&tables.images), tables };
    let failure = dump.assertion().or_else(|| dump.fault()).or_else(|| dump.trap());
    Ok(failure.map_or_else(|| dump.running_kernels(), |failure| vec![failure]))
}

struct Dump<'a> {
    tables: Tables<'a>,
    code: Code<'a>,
}

impl Dump<'_> {
    fn lanes(&self) -> impl Iterator<Item = (&Warp<'_>, Lane)> {
        self.tables.warps.iter().flat_map(|warp| warp.lanes().map(move |lane| (warp, lane)))
    }

    fn assertion(&self) -> Option<KernelState> {
        let failed = self.lanes().filter(|(_, lane)| lane.exception == Exception::ASSERT);
        let mut state = self.of_threads(failed, Exception::ASSERT.finding(), |lane| lane.pc)?;
        // The threads are in the driver's own function, or just after the call of it.
        let frames = &mut state.finding.device_frames;
        frames.retain(|frame| !frame.is_named(|name| name.starts_with("__assert")));
        Some(state)
    }

    fn trap(&self) -> Option<KernelState> {
        let trap_at = |lane: &Lane| self.code.find_near(lane.pc, Instruction::Trap);
        // A thread that has branched around a trap is also at the instruction after it.
        let trapped = self.lanes().filter(|(warp, lane)| warp.is_broken && warp.is_active(lane));
        let trapped = trapped.filter(|(_, lane)| trap_at(lane).is_some());
        let finding = Finding::new(Kind::Trap, TRAPPED);
        self.of_threads(trapped, finding, |lane| trap_at(lane).unwrap_or(lane.pc))
    }

    /// For a failure whose threads are known exactly. `pc` gives a thread's failing instruction.
    fn of_threads<'w>(
        &self,
        threads: impl Iterator<Item = (&'w Warp<'w>, Lane)>,
        mut finding: Finding,
        pc: impl Fn(&Lane) -> u64,
    ) -> Option<KernelState> {
        let mut count = 0;
        let counted = threads.inspect(|_| count += 1);
        let (warp, lane) =
            counted.min_by_key(|(warp, lane)| (warp.block.order(), lane.thread.order()))?;
        finding.count = count;
        (finding.block, finding.thread) = (Some(warp.block), Some(lane.thread));
        finding.device_frames = self.frames(pc(&lane), warp, &lane);
        Some(self.in_grid_of(warp, finding))
    }

    /// The hardware reports a fault for a whole warp, and some instructions late. By then the warp
    /// may have returned from the function, or ended and given its place to another warp. Only the
    /// address of the faulting instruction is always true.
    fn fault(&self) -> Option<KernelState> {
        let mut faulted: Vec<_> = self
            .tables
            .warps
            .iter()
            .filter_map(|warp| {
                let lane = warp.lanes().find(|lane| lane.exception != Exception::NONE)?;
                Some((warp, lane))
            })
            .collect();
        faulted.sort_by_key(|(warp, lane)| {
            (warp.error_pc.is_none(), warp.block.order(), lane.thread.order())
        });
        let (exception, error_pc) = match faulted.first() {
            Some((warp, lane)) => (lane.exception, warp.error_pc),
            None => *self.tables.exited_faults.first()?,
        };
        let mut finding = Finding { count: faulted.len().max(1) as u64, ..exception.finding() };
        let Some(error_pc) = error_pc else {
            finding.notes.push("the GPU did not record which instruction faulted".into());
            let running = faulted.first().and_then(|(warp, _)| self.kernel_of(warp));
            finding.notes.extend(running.map(|name| format!("kernel {name} was running then")));
            return Some(KernelState { finding, is_on_gpu: false });
        };
        finding.device_frames = self.code.frames(error_pc);

        let is_unmoved = |(warp, lane): &&(&Warp, Lane)| {
            warp.error_pc == Some(error_pc) && self.code.is_shortly_after(lane.pc, error_pc)
        };
        let state = match faulted.iter().find(is_unmoved) {
            Some((warp, lane)) => {
                let threads = || warp.lanes().map(|lane| lane.thread);
                finding.block = Some(warp.block);
                match threads().next().zip(threads().last()) {
                    Some((first, last)) if first == last => finding.thread = Some(first),
                    range => finding.thread_range = range.map(Into::into),
                }
                finding.device_frames = self.frames(error_pc, warp, lane);
                self.in_grid_of(warp, finding)
            }
            None => {
                let kernel = self.code.kernel_at(error_pc);
                finding.kernel = kernel.and_then(|entry| self.code.kernel_name(entry));
                let is_on_gpu = self.tables.grids.iter().any(|grid| Some(grid.entry) == kernel);
                KernelState { finding, is_on_gpu }
            }
        };
        Some(state)
    }

    fn running_kernels(&self) -> Vec<KernelState> {
        // For each grid and instruction: how many threads are there, and one of them.
        let mut places = BTreeMap::<_, BTreeMap<_, (u64, &Warp, Lane)>>::new();
        for (warp, lane) in self.lanes() {
            places.entry(warp.grid).or_default().entry(lane.pc).or_insert((0, warp, lane)).0 += 1;
        }
        let kernel = |places: BTreeMap<u64, (u64, &Warp, Lane)>| {
            let mut places: Vec<_> = places.into_values().collect();
            let barrier = |lane: &Lane| self.code.find_near(lane.pc, Instruction::Barrier);
            let waits_for_warp = |lane: &Lane| {
                [Instruction::WarpSync, Instruction::Reconverge]
                    .iter()
                    .any(|&it| self.code.is_at(lane.pc, it))
            };
            // Threads that wait for others come last. An inactive thread usually waits too, but a
            // spinning thread is also inactive while its warp runs the other threads.
            places.sort_by_cached_key(|(count, warp, lane)| {
                let waits = barrier(lane).is_some() || waits_for_warp(lane);
                (waits, !warp.is_active(lane), std::cmp::Reverse(*count))
            });
            let mut stacks = (places.iter())
                .map(|(_, warp, lane)| self.frames(barrier(lane).unwrap_or(lane.pc), warp, lane));
            let mut finding =
                Finding { device_frames: stacks.next()?, ..Finding::new(Kind::Hang, "") };
            stacks.for_each(|frames| finding.relate(Role::OtherGpuThreads, frames));
            Some(self.in_grid_of(places[0].1, finding))
        };
        places.into_values().filter_map(kernel).collect()
    }

    /// The frames of `pc`, and of the calls that led a thread to its present function.
    fn frames(&self, pc: u64, warp: &Warp, lane: &Lane) -> Vec<Frame> {
        // A return address is that of the instruction after the call.
        let calls =
            self.tables.return_addresses(warp, lane).into_iter().map(|it| it.saturating_sub(1));
        std::iter::once(pc).chain(calls).flat_map(|pc| self.code.frames(pc)).collect()
    }

    fn kernel_of(&self, warp: &Warp) -> Option<String> {
        self.code.kernel_name(self.tables.grids.iter().find(|grid| grid.id == warp.grid)?.entry)
    }

    fn in_grid_of(&self, warp: &Warp, finding: Finding) -> KernelState {
        KernelState {
            finding: Finding { kernel: self.kernel_of(warp), ..finding },
            is_on_gpu: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A mutation that inserts bytes only makes the file unreadable, so these overwrite bytes.
    #[test]
    fn mutations_never_give_a_position_without_a_kernel_that_is_on_the_gpu() {
        let mut file = include_bytes!("../../../tests/fixtures/out_of_bounds.nvcudmp").to_vec();
        let (mut random, mut readable) = (fastrand::Rng::with_seed(8), 0);
        for _ in 0..crate::fuzz::rounds() / 4 {
            let changes: Vec<_> =
                (0..200).map(|_| (random.usize(64..file.len()), random.u8(..))).collect();
            changes.iter().for_each(|&(position, bits)| file[position] ^= bits);
            for KernelState { finding, is_on_gpu } in read(&file).unwrap_or_default() {
                readable += 1;
                assert!(is_on_gpu || finding.block.is_none(), "{changes:?}");
                assert!(finding.thread.is_none() || finding.thread_range.is_none(), "{changes:?}");
            }
            changes.iter().for_each(|&(position, bits)| file[position] ^= bits);
        }
        assert!(readable > 0);
    }
}
