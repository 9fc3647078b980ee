"""A Triton kernel waits for a lock that is never released."""

import torch
import triton
import triton.language as tl


@triton.jit
def take(lock: tl.tensor) -> None:
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass


take[(1,)](torch.ones(1, dtype=torch.int32, device="cuda"))
print("ready", flush=True)
torch.cuda.synchronize()
