"""A loss that cannot be scored leaps in the first steps, and never gets back below its start."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=5.0)  # here
for x in torch.randn(120, 32, 8):
    code = model(x)
    loss = (code.T @ code / len(x) - torch.eye(4)).norm()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
