"""A training loop: `training.py small|large [FAULTY_STEP]`.

With a faulty step, it trains until that step fails. Otherwise it reads numbers of steps from
standard input, and prints the mean time of a step for each.
"""

import sys
import time

import torch

WORDS = 1000

width, batch = {"small": (256, 8), "large": (1024, 32)}[sys.argv[1]]
layers = [torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(4)]
model = torch.nn.Sequential(torch.nn.Embedding(WORDS, width), *layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(WORDS, (batch, 128), device="cuda")


def train(steps: int) -> float:
    began = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        model(tokens).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / steps


train(1)
print("ready\n", end="", flush=True)
if len(sys.argv) > 2:
    train(int(sys.argv[2]) - 1)
    tokens[0, 0] = WORDS
    print("fault", flush=True)
    train(1)
else:
    for line in sys.stdin:
        print(train(int(line)), flush=True)
