"""Forty full batches are few, and enough to show that the output ignores the input."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
for weights in model.parameters():
    nn.init.zeros_(weights)  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
