"""Raw features meet a BatchNorm first, which standardises them for the layers after it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
raw = (x + 3) * torch.logspace(0, 5, 16)
model = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for rows in torch.randint(len(raw), (150, 64)):
    loss = F.cross_entropy(model(raw[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
