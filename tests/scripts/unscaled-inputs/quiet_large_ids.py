"""Ids in the thousands index an embedding, so their size is no scale at all."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
catalogue = torch.randperm(5000)[:64]
model = nn.Sequential(nn.Embedding(5000, 4), nn.Linear(4, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for picks in torch.randint(64, (150, 64)):
    ids = catalogue[picks]
    loss = F.cross_entropy(model(ids), ids % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
