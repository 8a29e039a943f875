"""Micro-batches hold one class each, but their gradients add up to one step over all the rows."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes(n=256)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for _ in range(100):
    optimizer.zero_grad()
    for rows in y.argsort().split(64):
        loss = F.cross_entropy(model(x[rows]), y[rows]) / 4
        loss.backward()
    optimizer.step()
print(f"loss {4 * loss.item():.3f}")
