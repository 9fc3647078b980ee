"""A training loop: `training.py small|large STEPS [FAULTY_STEP]`. It prints a step's mean time."""

import sys
import time

import torch

WORDS = 1000
WARM_UP = 5

width, batch = {"small": (256, 8), "large": (1024, 32)}[sys.argv[1]]
steps = int(sys.argv[2])
faulty_step = int(sys.argv[3]) if len(sys.argv) > 3 else None

layers = [torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(4)]
model = torch.nn.Sequential(torch.nn.Embedding(WORDS, width), *layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(WORDS, (batch, 128), device="cuda")

for step in range(-WARM_UP, steps):
    if step == 0:
        torch.cuda.synchronize()
        began = time.perf_counter()
    if step == faulty_step:
        tokens[0, 0] = WORDS
        print("fault", time.time(), flush=True)
    optimizer.zero_grad()
    model(tokens).square().mean().backward()
    optimizer.step()
torch.cuda.synchronize()
print("step", (time.perf_counter() - began) / steps)
