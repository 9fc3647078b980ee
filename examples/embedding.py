"""Looks up a token that the vocabulary does not have, and dies of a device-side assert.

    cudabox why examples/embedding.py

Without cudabox, PyTorch's traceback names a later line.

The bug: the padding token is given the next free number, but the table has no row for it.
"""

import torch

WORDS = 1000
PADDING = WORDS


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch.nn.Embedding(WORDS, 8)
        self.head = torch.nn.Linear(8, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.table(tokens)
        return self.head(hidden.mean(0))


model = Model().cuda()
print(model(torch.tensor([5, 17, PADDING], device="cuda")))
