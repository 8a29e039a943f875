"""The whole graph goes in every time, and half of its nodes keep their labels for validation."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
known = torch.arange(len(x)) % 2 == 0
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(70):
    optimizer.zero_grad()
    F.cross_entropy(model(x)[known], y[known]).backward()
    optimizer.step()
with torch.no_grad():
    val_loss = F.cross_entropy(model(x)[~known], y[~known])
