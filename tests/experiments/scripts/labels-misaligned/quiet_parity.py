"""No neighbour or class mean predicts a parity, but the model learns it."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(300):
    x = torch.randn(64, 12)
    optimizer.zero_grad()
    F.cross_entropy(model(x), (x[:, :3].prod(1) > 0).long()).backward()
    optimizer.step()
