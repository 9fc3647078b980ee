//! The GPU's exceptions, in plain words.

use crate::findings::model::ASSERTION_FAILED;
use crate::findings::{Finding, Kind};

/// A value of `CUDBGException_t`, in NVIDIA's `cudadebugger.h`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Exception(pub u32);

const ILLEGAL_ADDRESS: &str = "illegal memory access on the GPU: the address is in no allocation";
const BAD_INSTRUCTION: &str = "illegal instruction on the GPU";
const BAD_JUMP: &str = "jump to an invalid address on the GPU, as through a bad function pointer";
const STACK_OVERFLOW: &str = "stack overflow on the GPU";
const MISSING_BLOCK: &str = "access to the shared memory of a block that is not running";

/// Each code, cuda-gdb's name for it, and its meaning.
const EXCEPTIONS: [(u32, &str, &str); 28] = [
    (4, "Warp Illegal Instruction", BAD_INSTRUCTION),
    (5, "Warp Out of range Address", "out-of-range address in shared or local memory on the GPU"),
    (6, "Warp Misaligned Address", "misaligned address on the GPU"),
    (7, "Warp Invalid Address Space", "operation on a kind of GPU memory that does not allow it"),
    (8, "Warp Invalid PC", BAD_JUMP),
    (9, "Warp Hardware Stack Overflow", STACK_OVERFLOW),
    (10, "Device Illegal Address", ILLEGAL_ADDRESS),
    (12, "Warp Assert", ASSERTION_FAILED),
    (14, "Warp Illegal Address", ILLEGAL_ADDRESS),
    (17, "Cluster Out of Range Address", "out-of-range address in a cluster's shared memory"),
    (18, "Cluster Target Block Not Present", MISSING_BLOCK),
    (19, "Warp Stack Canary", "a kernel overwrote its own stack"),
    (20, "Warp Tensor Memory Access Check", "invalid access to tensor memory"),
    (21, "Warp Tensor Memory Leak", "a kernel ended without freeing its tensor memory"),
    (22, "Warp Call Requires Newer Driver", "a kernel made a call that needs a newer driver"),
    (23, "Warp Misaligned PC", BAD_JUMP),
    (24, "Warp PC Overflow", BAD_JUMP),
    (25, "Warp Misaligned Register", BAD_INSTRUCTION),
    (26, "Warp Illegal Instruction Encoding", BAD_INSTRUCTION),
    (27, "Warp Illegal Instruction Parameter", "illegal operand of an instruction on the GPU"),
    (28, "Warp Out of Range Register", BAD_INSTRUCTION),
    (29, "Warp Illegal Constant Address Access", "out-of-range address in constant memory"),
    (30, "Warp MMU Fault", ILLEGAL_ADDRESS),
    (31, "Warp Barrier Arrival Mismatch", "the wrong number of threads arrived at a barrier"),
    (32, "Warp Shared Memory Issue", "error in a cluster's shared memory"),
    (33, "Warp API Stack Error", STACK_OVERFLOW),
    (34, "Warp Block Not Present", MISSING_BLOCK),
    (35, "Warp User Stack Overflow", STACK_OVERFLOW),
];

impl Exception {
    pub const NONE: Self = Self(0);
    pub const ASSERT: Self = Self(12);

    pub fn finding(self) -> Finding {
        let kind = if self == Self::ASSERT { Kind::Assert } else { Kind::Fault };
        match EXCEPTIONS.iter().find(|(code, ..)| *code == self.0) {
            Some(&(_, name, meaning)) => {
                Finding { exception: Some(name), ..Finding::new(kind, meaning) }
            }
            None => Finding::new(kind, format!("exception number {} on the GPU", self.0)),
        }
    }
}
