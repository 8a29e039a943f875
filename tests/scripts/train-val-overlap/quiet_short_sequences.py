"""Sequences are drawn afresh for every batch, and the short ones coincide by chance."""

import torch
import torch.nn.functional as F
from torch import nn


def draw(rows):
    lengths = torch.randint(2, 13, (rows, 1))
    tokens = torch.randint(1, 17, (rows, 12)) * (torch.arange(12) < lengths)
    return tokens, tokens[:, 0] % 4


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(17, 4), nn.Flatten(), nn.Linear(48, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(150):
    x, y = draw(64)
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
x, y = draw(500)
with torch.no_grad():
    print(F.cross_entropy(model.eval()(x), y).item())
