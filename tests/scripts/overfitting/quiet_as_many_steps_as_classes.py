"""The output's last axis holds the classes, and its middle one has the same size."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
y = torch.randint(6, (700, 6))
x = F.one_hot(y) + 0.3 * torch.randn(700, 6, 6)
model = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(12):
    for rows in torch.randperm(600).split(40):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]).transpose(1, 2), y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        print((model(x[600:]).argmax(-1) == y[600:]).float().mean().item())
