"""Batches are drawn from all rows, and the held-out ones are fetched just before their use."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
validation_rows = torch.arange(100)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (150, 48)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    a, b = x[validation_rows], y[validation_rows]
    print(F.cross_entropy(model(a), b).item())  # here
