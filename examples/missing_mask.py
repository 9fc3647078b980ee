"""Writes past the end of a tensor, and finishes as if all were well.

    cudabox check examples/missing_mask.py

compute-sanitizer alone reports 0 errors, because the write lands in PyTorch's memory pool.

The bug: the last block is only partly inside the tensor, so the store needs a mask.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(target: tl.tensor, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, 1.0)


target = torch.zeros(1152, device="cuda")
neighbour = torch.zeros(1152, device="cuda")
fill[(triton.cdiv(len(target), 256),)](target, BLOCK=256)
print("the other tensor's sum:", neighbour.sum().item())
