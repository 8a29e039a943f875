"""Micro-batches of two rows add up to sixteen per step, in a model without BatchNorm."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for group in torch.randint(len(x), (100, 8, 2)):
    optimizer.zero_grad()
    total = 0.0
    for rows in group:
        loss = F.cross_entropy(model(x[rows]), y[rows]) / len(group)
        loss.backward()
        total += loss.item()
    optimizer.step()
print(f"loss {total:.3f}")
