"""Shuffled batches are transposed for a GRU with the default layout."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.sequences(96, length=4)
gru, head = nn.GRU(4, 8), nn.Linear(8, 1)
optimizer = torch.optim.Adam([*gru.parameters(), *head.parameters()], lr=1e-2)
for rows in torch.randperm(96).split(12):
    steps, _ = gru(x[rows].transpose(0, 1))
    optimizer.zero_grad()
    F.mse_loss(head(steps[-1]), y[rows]).backward()
    optimizer.step()
