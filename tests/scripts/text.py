"""Seeded token sequences and a tiny causal model, for the language-model test scripts."""

import torch
from torch import nn

WORDS = 20
# Ids below this are free for special tokens.
FIRST_WORD = 4
VOCABULARY = FIRST_WORD + WORDS


def rows(n=256, length=12, seed=0):
    """(n, length) ids, in which each token is one or two after the one before."""
    rng = torch.Generator().manual_seed(seed)
    hops = 1 + (torch.rand(n, length, generator=rng) < 0.2).long()
    return FIRST_WORD + (torch.randint(WORDS, (n, 1), generator=rng) + hops.cumsum(1)) % WORDS


def sentences(n=256, shortest=5, longest=10, seed=0):
    """Lists of ids, of unequal lengths."""
    rng = torch.Generator().manual_seed(seed)
    lengths = torch.randint(shortest, longest + 1, (n,), generator=rng).tolist()
    return [
        row[:length] for row, length in zip(rows(n, longest, seed).tolist(), lengths, strict=True)
    ]


class Bigram(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.head = nn.Linear(16, VOCABULARY)

    def forward(self, input_ids, attention_mask=None):
        return self.head(self.embed(input_ids))
