"""The penalty has a backward pass of its own, and the loss is detached only for the log."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.classes()
model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(80):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    total = loss.detach() + 1e-3 * sum(p.square().sum() for p in model.parameters())
    total.backward()
    optimizer.step()
